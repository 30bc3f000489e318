#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>

#include "client/lease/connection_broker.hpp"

namespace fallow::client {

/// The stores of a memory lease, and who may reach them. Thread-safe.
class MemoryDirectory final : public WorkerDirectory {
 public:
  explicit MemoryDirectory(const wire::Layout& layout) : layout_(layout) {}

  [[nodiscard]] const wire::Layout& layout() const { return layout_; }
  /// From here on the parts have their places, and the loss of one is the end of all.
  void open(std::size_t parts);

  /// Handles a signal from a worker or client that uses the memory.
  void serve(const EndpointPtr& user, const wire::WorkerSignal& signal);
  void forget(const EndpointPtr& user);

  [[nodiscard]] bool is_gone() const { return is_gone_.load(std::memory_order_acquire); }
  /// Throws if it is.
  void check() const {
    if (is_gone()) throw Error(gone_->code(), gone_->what());
  }
  /// When the memory goes, or went. Nothing if that is not known by the deadline.
  std::optional<Time> await_notice(Time deadline);

  void add(const EndpointPtr& store) override;
  void remove(const EndpointPtr& store, const Error& why) override;
  void on_signal(const EndpointPtr& store, const wire::WorkerSignal& signal) override;
  void warn(Time when) override;
  void end(const Error& why) override;

 private:
  void close(const Error& why);

  const wire::Layout layout_;
  std::mutex mutex_;
  std::vector<EndpointPtr> stores_;
  bool is_open_ = false;
  std::set<EndpointPtr> users_;
  ConnectionBroker broker_;
  std::optional<Time> goes_at_;
  std::condition_variable noticed_;
  std::optional<Error> gone_;
  std::atomic<bool> is_gone_{false};
};

}  // namespace fallow::client
