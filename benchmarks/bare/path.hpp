#pragma once

#include <memory>
#include <string>

#include "benchmarks/measure/payload.hpp"
#include "common/base/handle.hpp"

/// The baselines: round trips with nothing of Fallow's in the loop.
namespace fallow::bench {

/// What both ends of a path agree on.
struct Terms {
  CallSizes shape;
  /// The answering end sleeps until a request comes.
  bool sleeps = false;
};

/// One end of a bare path. A wait that lasts for seconds throws.
class Path : NonMovable {
 public:
  virtual ~Path() = default;

  /// Makes `count` round trips.
  virtual void ping(std::size_t count) = 0;
  /// Answers as many.
  virtual void pong(std::size_t count) = 0;

  /// What the other end must `aim` at, before the first round trip.
  [[nodiscard]] virtual std::string target() const { return ""; }
  virtual void aim(const std::string& /*target*/) {}
};

/// The loops of a path whose `End` sends what is in its `outgoing`, and receives into `incoming`.
template <class End>
class MessagePath : public Path {
 public:
  void ping(std::size_t count) final {
    End& end = static_cast<End&>(*this);
    for (std::size_t sent = 0, answered = 0; answered < count; ++answered) {
      for (; sent < count && sent - answered < shape_.window; ++sent) {
        if (shape_.touches_all) write_request(end.outgoing().first(shape_.request_bytes), ++stamp_);
        end.send(shape_.request_bytes);
      }
      end.receive(false);
      if (shape_.touches_all) read_reply(end.incoming().first(shape_.reply_bytes), stamp_);
    }
  }

  void pong(std::size_t count) final {
    End& end = static_cast<End&>(*this);
    for (; count > 0; --count) {
      end.receive(sleeps_);
      if (shape_.touches_all)
        write_reply(end.incoming().first(shape_.request_bytes), end.outgoing());
      end.send(shape_.reply_bytes);
    }
    end.finish();
  }

 private:
  friend End;
  explicit MessagePath(const Terms& terms) : shape_(terms.shape), sleeps_(terms.sleeps) {}

  /// The room that each direction needs.
  [[nodiscard]] std::size_t side_bytes() const {
    return round_up(std::max(shape_.request_bytes, shape_.reply_bytes), 64);
  }

  CallSizes shape_;
  bool sleeps_;
  std::uint8_t stamp_ = 0;
};

/// The worker's end of a network path, before the client has come.
class PathListener : NonMovable {
 public:
  virtual ~PathListener() = default;

  [[nodiscard]] virtual std::string endpoint() const = 0;
  /// `caller` is what the client's PathDialer said of itself.
  virtual std::unique_ptr<Path> accept(const std::string& caller) = 0;
};

/// The client's end, before it has connected.
class PathDialer : NonMovable {
 public:
  virtual ~PathDialer() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  virtual std::unique_ptr<Path> connect(const std::string& endpoint) = 0;
};

/// Memory that both ends map. `lines` has kLinesBytes, and starts as zeros.
struct SharedMemory {
  static constexpr std::size_t kLinesBytes = 4096;

  ByteSpan lines;
  ByteSpan request;  ///< The worker only reads it.
  ByteSpan reply;
};

/// A ring of cache lines, each of which goes there and back with whatever payload fits it.
std::unique_ptr<Path> shared_path(const SharedMemory& memory, const Terms& terms);

/// The path beside one of Fallow's transports. `address` is the worker's.
std::unique_ptr<PathListener> network_listener(const std::string& transport,
                                               const std::string& address, const Terms& terms);
std::unique_ptr<PathDialer> network_dialer(const std::string& transport, const std::string& address,
                                           const Terms& terms);

std::unique_ptr<PathListener> tcp_listener(const std::string& address, const Terms& terms);
std::unique_ptr<PathDialer> tcp_dialer(const std::string& address, const Terms& terms);
std::unique_ptr<PathListener> verbs_listener(const std::string& address, const Terms& terms);
std::unique_ptr<PathDialer> verbs_dialer(const Terms& terms);
std::unique_ptr<PathListener> fabric_listener(const std::string& transport,
                                              const std::string& address, const Terms& terms);
std::unique_ptr<PathDialer> fabric_dialer(const std::string& transport, const std::string& address,
                                          const Terms& terms);

/// Polls until `is_done`. Unless each try sleeps, it reads the clock too seldom to slow the wait.
class Watchdog {
 public:
  template <class IsDone>
  static void until(const IsDone& is_done, bool sleeps = false) {
    for (Watchdog dog; !is_done();) {
      ++dog.turns_;
      if (dog.turns_ % 65536 == 0 || (sleeps && dog.turns_ > 4)) dog.check();
    }
  }

 private:
  void check();

  unsigned turns_ = 0;
  std::int64_t since_ = 0;
};

}  // namespace fallow::bench
