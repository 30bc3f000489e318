#pragma once

#include <list>

#include "common/base/event_loop.hpp"
#include "common/net/packet_socket.hpp"
#include "common/rpc/target.hpp"
#include "executor/slurm/hook_messages.hpp"

namespace fallow::executor {

/// The socket at which fallow-hook calls, and the discovery file beside it.
class HookServer : NonMovable {
 public:
  /// The handler may keep the caller's socket, to answer on.
  using Handler = std::function<void(const hook::Call&, PacketSocket)>;

  HookServer(const std::string& folder, const std::string& node, hook::DiscoveryFile plate,
             EventLoop& loop, Handler handler);
  ~HookServer();

  /// Handles every call that has come, in order.
  void hear();

 private:
  struct Caller {
    PacketSocket socket;
    Subscription watch{};
  };

  std::string socket_path_;
  std::string discovery_file_path_;
  rpc::TargetClaim claim_;
  EventLoop& loop_;
  Handler handler_;
  Fd listener_;
  Subscription watch_;
  std::list<Caller> callers_;
};

}  // namespace fallow::executor
