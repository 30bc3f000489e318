#pragma once

#include <memory>
#include <string>

#include "common/base/event_loop.hpp"
#include "common/rpc/stream.hpp"

namespace fallow::v1 {
class DrainRequest;
class EndLeaseRequest;
class ExtendRequest;
class GetUsageReply;
class GetUsageRequest;
class HostEvent;
class HostRequest;
class LeaseEvent;
class LeaseRequest;
class ListLeasesReply;
class ListNodesReply;
class NodeOrder;
class NodeReport;
class OpenPageRequest;
}  // namespace fallow::v1

namespace fallow::rpc {

/// How we and the daemons know each other: by the cluster's key, or by MUNGE and a certificate.
struct Credentials {
  std::string key{};
  /// If there is one, we use MUNGE. With neither, the refusal says that the key is missing.
  std::string certificate{};
  std::string file{};  ///< Where either came from.
  std::string munge_socket{};
};

/// A process's connections to the daemons, kept open between uses. Thread-safe. Its streams must be
/// destroyed before it is.
class Client : NonMovable {
 public:
  /// How long a daemon has to answer. It does so at once, even to say "wait".
  static constexpr Duration kAnswerWithin = 5s;

  /// A stream whose daemon falls silent ends within `heartbeat_timeout`.
  Client(std::string manager, Credentials credentials, Duration heartbeat_timeout);
  ~Client();

  [[nodiscard]] const std::string& manager() const;
  [[nodiscard]] Duration heartbeat_timeout() const;

  // A stream that hears nothing in time ends as unreachable.
  StreamPtr<v1::LeaseRequest> acquire(EventLoop& loop, Handlers<v1::LeaseEvent> handlers);
  StreamPtr<v1::NodeReport> attach(EventLoop& loop, Handlers<v1::NodeOrder> handlers);
  StreamPtr<v1::HostRequest> host(const std::string& executor, EventLoop& loop,
                                  Handlers<v1::HostEvent> handlers);

  v1::ListNodesReply list_nodes();
  v1::ListLeasesReply list_leases();
  void extend(const v1::ExtendRequest& request);
  void end_lease(const v1::EndLeaseRequest& request);
  void drain(const v1::DrainRequest& request);
  std::string open_page(const v1::OpenPageRequest& request);
  v1::GetUsageReply get_usage(const v1::GetUsageRequest& request);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace fallow::rpc
