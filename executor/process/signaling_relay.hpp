#pragma once

#include <deque>

#include "common/base/event_loop.hpp"
#include "common/net/packet_socket.hpp"
#include "common/wire/page.hpp"

namespace fallow::executor {

/// The executor's end of a worker's signaling socket. It passes messages on unread.
class SignalingRelay : NonMovable {
 public:
  struct Receiver {
    /// A client that does not read must not cost us memory.
    std::function<bool()> has_room = [] { return false; };
    std::function<void(const std::string&)> take{};
  };

  SignalingRelay(PacketSocket socket, wire::WatchedPage& page, EventLoop& loop, Receiver receiver);

  /// Returns false if the worker has left too many unread.
  bool send(std::string signal);

 private:
  void watch();
  void hear();
  void flush();

  PacketSocket socket_;
  wire::WatchedPage& page_;
  EventLoop& loop_;
  Receiver receiver_;
  std::deque<std::string> unsent_;
  std::size_t unsent_bytes_ = 0;
  unsigned heard_ = 0;
  Subscription watch_;
  Subscription retry_;
};

}  // namespace fallow::executor
