#pragma once

#include <memory>
#include <string>

#include "common/base/handle.hpp"
#include "common/base/mapping.hpp"

/// The baselines: 8-byte ping-pongs with nothing of Fallow's in the loop.
namespace fallow::bench {

/// One end of a bare path. A wait that lasts for seconds throws.
class Path : Pinned {
 public:
  virtual ~Path() = default;

  /// Makes `count` round trips.
  virtual void ping(std::size_t count) = 0;
  /// Answers as many.
  virtual void pong(std::size_t count) = 0;
};

/// The worker's end of a network path, before the client has come.
class Doorway : Pinned {
 public:
  virtual ~Doorway() = default;

  [[nodiscard]] virtual std::string endpoint() const = 0;
  /// `caller` is what the client's Approach said of itself.
  virtual std::unique_ptr<Path> accept(const std::string& caller) = 0;
};

/// The client's end, before it has connected.
class Approach : Pinned {
 public:
  virtual ~Approach() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  virtual std::unique_ptr<Path> connect(const std::string& endpoint) = 0;
};

/// Both ends poll one cache line in `memory`, which starts as zeros.
std::unique_ptr<Path> cache_line_path(ByteSpan memory);
/// The same, except that the answering end sleeps on a futex.
std::unique_ptr<Path> futex_path(ByteSpan memory);

/// `address` is the worker's.
std::unique_ptr<Doorway> verbs_doorway(const std::string& address);
std::unique_ptr<Approach> verbs_approach();
std::unique_ptr<Doorway> fabric_doorway(const std::string& transport, const std::string& address);
std::unique_ptr<Approach> fabric_approach(const std::string& transport, const std::string& address);

/// How many work requests this process has posted to send queues, counted from the first call.
std::uint64_t verbs_requests_posted();

/// Polls until `is_done`. It reads the clock too seldom to slow the wait.
class Watchdog {
 public:
  template <class IsDone>
  static void until(const IsDone& is_done) {
    for (Watchdog dog; !is_done();) {
      if (++dog.turns_ % 65536 == 0) dog.check();
    }
  }

 private:
  void check();

  unsigned turns_ = 0;
  std::int64_t since_ = 0;
};

}  // namespace fallow::bench
