#pragma once

#include <absl/synchronization/mutex.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/support/status.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "common/base/event_loop.hpp"
#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/rpc/stream.hpp"

/// What the client's and the servers' adapters share. Only they include this.
namespace fallow::rpc {

// Metadata keys.
inline constexpr const char* kAuthorization = "authorization";
inline constexpr const char* kProtocol = "fallow-protocol";
inline constexpr const char* kRelease = "fallow-release";
inline constexpr const char* kErrorCode = "fallow-error";
inline constexpr const char* kRetry = "fallow-retry";

/// Channel arguments under which a silent peer is taken for dead within `timeout`, or with 0 never.
inline std::map<std::string, int> heartbeat_arguments(Duration timeout) {
  if (timeout == 0s) return {};
  const auto percent = [timeout](int share) {
    return static_cast<int>(to_milliseconds(std::min<Duration>(timeout, 24h) * share / 100));
  };
  return {{GRPC_ARG_KEEPALIVE_TIME_MS, percent(25)},
          {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, percent(65)},
          // Later releases of gRPC go by this one.
          {"grpc.http2.ping_timeout_ms", percent(65)},
          {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0}};
}

/// One thread that completes all of a process's gRPC operations.
///
/// Not the callback API: in gRPC 1.51 its threads, once idle for a second, stop polling for 100 ms.
class Reactor : NonMovable {
 public:
  using Step = std::function<void(bool ok)>;

  explicit Reactor(std::unique_ptr<grpc::CompletionQueue> queue)
      : queue_(std::move(queue)), thread_(start_thread("fallow-rpc", [this] { run(); })) {
    // Debian's Abseil has its debugging aid on, which costs more with each connection, and aborts
    // on cycles in gRPC that are no deadlocks.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  }

  /// Every stream must have been ended.
  ~Reactor() {
    {
      // A step may start another, which a queue that is shutting down forbids.
      std::unique_lock lock(mutex_);
      settled_.wait(lock, [this] { return pending_ == 0; });
    }
    queue_->Shutdown();
    thread_.join();
  }

  [[nodiscard]] grpc::CompletionQueue* queue() const { return queue_.get(); }

  /// The tag for an operation that `step` follows.
  void* then(Step step) {
    const std::lock_guard lock(mutex_);
    ++pending_;
    return new Step(std::move(step));
  }

 private:
  void run() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      (*std::unique_ptr<Step>(static_cast<Step*>(tag)))(ok);
      const std::lock_guard lock(mutex_);
      if (--pending_ == 0) settled_.notify_all();
    }
  }

  std::unique_ptr<grpc::CompletionQueue> queue_;
  std::mutex mutex_;
  std::condition_variable settled_;
  std::size_t pending_ = 0;
  std::thread thread_;
};

/// The part of a stream that is the same at both ends: one read and one write at a time, with the
/// results posted to the owner's loop. Pending operations keep it alive.
template <class In, class Out, class Wire>
class Duplex : public std::enable_shared_from_this<Duplex<In, Out, Wire>>, NonMovable {
 public:
  Duplex(Reactor& reactor, std::shared_ptr<Mailbox> mailbox)
      : reactor_(reactor), mailbox_(std::move(mailbox)) {}
  virtual ~Duplex() = default;

  void send(Out message) {
    const std::lock_guard lock(mutex_);
    if (closing_) return;
    outbox_.push_back(std::move(message));
    write_next();
  }

  std::size_t backlog() {
    const std::lock_guard lock(mutex_);
    return outbox_.size();
  }

  void close(const std::optional<Error>& error) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(closing_, true)) return;
    error_ = error;
    write_next();
  }

  /// Its owner is done with it.
  virtual void abandon() = 0;
  virtual void return_permit() {}

  // Used on the loop's thread alone.
  Handlers<In> handlers;
  bool muted = false;

 protected:
  /// A step that runs under the stream's lock.
  template <class Body>
  void* then(const Body& body) {
    return reactor_.then([self = this->shared_from_this(), body](bool ok) {
      const std::lock_guard lock(self->mutex_);
      body(ok);
    });
  }

  void begin() {
    writing_ = false;
    read_next();
    write_next();
  }

  void post_end(std::optional<Error> error) {
    mailbox_->post([self = this->shared_from_this(), error = std::move(error)] {
      if (!std::exchange(self->muted, true)) self->handlers.on_end(error);
    });
  }

  virtual Wire& wire() = 0;
  virtual void deliver(In& message) = 0;
  virtual void after_last_read() = 0;
  virtual void after_last_write(const std::optional<Error>& error) = 0;

  Reactor& reactor_;
  std::shared_ptr<Mailbox> mailbox_;
  std::mutex mutex_;
  bool is_finished_ = false;  ///< A server has sent its status.

 private:
  /// The next read waits for the loop, so a peer cannot make us hold more than one message.
  void read_next() {
    if (is_finished_) return after_last_read();
    auto message = std::make_shared<In>();
    wire().Read(message.get(), then([this, message](bool ok) {
                  if (!ok) return after_last_read();
                  mailbox_->post([self = this->shared_from_this(), message] {
                    if (!self->muted) self->deliver(*message);
                    const std::lock_guard lock(self->mutex_);
                    self->read_next();
                  });
                }));
  }

  void write_next() {
    if (writing_ || (outbox_.empty() && !closing_)) return;
    writing_ = true;
    if (outbox_.empty()) return after_last_write(error_);
    wire().Write(outbox_.front(), then([this](bool ok) {
                   outbox_.pop_front();
                   if (!ok) {
                     outbox_.clear();
                     closing_ = true;
                   }
                   writing_ = false;
                   write_next();
                 }));
  }

  std::deque<Out> outbox_;
  bool writing_ = true;  ///< Nothing may be written until `begin`, or after the last write.
  bool closing_ = false;
  std::optional<Error> error_;
};

template <class Out, class Core>
class StreamHandle final : public Stream<Out> {
 public:
  explicit StreamHandle(std::shared_ptr<Core> core) : core_(std::move(core)) {}
  ~StreamHandle() override {
    core_->muted = true;
    core_->abandon();
  }

  void send(Out message) override { core_->send(std::move(message)); }
  [[nodiscard]] std::size_t backlog() const override { return core_->backlog(); }
  void close(const std::optional<Error>& error) override { core_->close(error); }
  void return_permit() override { core_->return_permit(); }

 private:
  std::shared_ptr<Core> core_;
};

}  // namespace fallow::rpc
