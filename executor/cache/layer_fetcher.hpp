#pragma once

#include "common/base/event_loop.hpp"
#include "common/net/packet_socket.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::executor {

/// Carries the layers that a worker lacks from its client. The executor keeps one piece at most,
/// and looks into none.
class LayerFetcher : NonMovable {
 public:
  struct Handlers {
    std::function<void(const wire::WantPiece&)> on_want;
    Task on_busy;
    /// The worker has all that it needs, or has died.
    Task on_done;
  };

  LayerFetcher(PacketSocket worker, EventLoop& loop, Handlers handlers);

  /// Throws unless the worker has asked for it.
  void hand_over(std::string_view piece);

 private:
  void listen();
  void hear();

  PacketSocket worker_;
  EventLoop& loop_;
  Handlers handlers_;
  bool is_wanted_ = false;
  Fd piece_file_;
  Subscription watch_;
};

}  // namespace fallow::executor
