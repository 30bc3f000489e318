#pragma once

#include <memory>
#include <string>

#include "common/base/event_loop.hpp"
#include "common/rpc/stream.hpp"

namespace fallow::v1 {
class HostEvent;
class HostRequest;
class LeaseEvent;
class LeaseRequest;
class ListLeasesReply;
class ListNodesReply;
class NodeOrder;
class NodeReport;
}  // namespace fallow::v1

namespace fallow::rpc {

struct Credentials {
  std::string key;       ///< Empty if the file is missing, which a daemon's refusal then explains.
  std::string key_file;  ///< For messages.
};

/// A process's connections to the daemons, kept open between uses. Thread-safe. Its streams must be
/// destroyed before it is.
class Client : Pinned {
 public:
  /// How long a daemon has to answer. It does so at once, even to say "wait".
  static constexpr Duration kAnswerWithin = 5s;

  Client(std::string manager, Credentials credentials);
  ~Client();

  [[nodiscard]] const std::string& manager() const;

  // A stream that hears nothing in time ends as unreachable.
  StreamPtr<v1::LeaseRequest> acquire(EventLoop& loop, Handlers<v1::LeaseEvent> handlers);
  StreamPtr<v1::NodeReport> attach(EventLoop& loop, Handlers<v1::NodeOrder> handlers);
  StreamPtr<v1::HostRequest> host(const std::string& executor, EventLoop& loop,
                                  Handlers<v1::HostEvent> handlers);

  v1::ListNodesReply list_nodes();
  v1::ListLeasesReply list_leases();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace fallow::rpc
