#pragma once

#include "common/transport/registry.hpp"
#include "common/wire/page.hpp"
#include "common/worker/code.hpp"

namespace fallow::worker {

struct ServeContext {
  Code& code;
  std::size_t function_count;
  Duration hot_for;
  wire::WorkerPage& page;
  PeerServices* peer_services = nullptr;
  /// For a guest's channel: whether another client's call is waiting.
  std::function<bool()> has_others_waiting{};
};

/// The worker's loop: answers calls on `link` until it breaks, which it reports by throwing.
[[noreturn]] void serve(transport::AnyLink link, const ServeContext& service);

/// One channel of a worker that has several. Its methods throw once the link has broken, and with
/// `timed_out` if a guest that does not answer holds up the others.
class ServerChannel : NonMovable {
 public:
  static std::unique_ptr<ServerChannel> over(transport::AnyLink link, const ServeContext& service);
  virtual ~ServerChannel() = default;

  enum class Served { nothing, call, refusal, promise };

  virtual bool has_call() = 0;
  /// Answers the call or the probe that is waiting, if one is. A probe gets a promise if `is_free`.
  virtual Served serve_one(bool is_free) = 0;
  /// As a link's.
  virtual int arm() = 0;
};

}  // namespace fallow::worker
