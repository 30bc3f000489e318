#pragma once

#include <string>

#include "common/base/event_loop.hpp"
#include "common/rpc/authenticator.hpp"
#include "common/rpc/stream.hpp"
#include "fallow/v1/executor.pb.h"
#include "fallow/v1/manager.pb.h"

/// The daemons' gRPC servers. Requests reach a service on its loop's thread, and only after the
/// caller is authenticated.
namespace fallow::rpc {

/// Sends what its argument returns or throws. Call it once, from any thread.
template <class Reply>
using Answer = std::function<void(const std::function<Reply()>&)>;

class ManagerService : NonMovable {
 public:
  virtual ~ManagerService() = default;

  virtual Handlers<v1::LeaseRequest> acquire(const Caller& caller,
                                             StreamPtr<v1::LeaseEvent> stream) = 0;
  virtual Handlers<v1::NodeReport> attach(const Caller& caller,
                                          StreamPtr<v1::NodeOrder> stream) = 0;
};

/// The manager's requests that have one reply.
class AdminService : NonMovable {
 public:
  virtual ~AdminService() = default;

  virtual void list_nodes(const Caller& caller, const v1::ListNodesRequest& request,
                          const Answer<v1::ListNodesReply>& answer) = 0;
  virtual void list_leases(const Caller& caller, const v1::ListLeasesRequest& request,
                           const Answer<v1::ListLeasesReply>& answer) = 0;
  virtual void extend(const Caller& caller, const v1::ExtendRequest& request,
                      const Answer<v1::Done>& answer) = 0;
  virtual void end_lease(const Caller& caller, const v1::EndLeaseRequest& request,
                         const Answer<v1::Done>& answer) = 0;
  virtual void drain(const Caller& caller, const v1::DrainRequest& request,
                     const Answer<v1::Done>& answer) = 0;
  virtual void open_page(const Caller& caller, const v1::OpenPageRequest& request,
                         const Answer<v1::OpenPageReply>& answer) = 0;
  virtual void get_usage(const Caller& caller, const v1::GetUsageRequest& request,
                         const Answer<v1::GetUsageReply>& answer) = 0;
};

class ExecutorService : NonMovable {
 public:
  virtual ~ExecutorService() = default;

  virtual Handlers<v1::HostRequest> host(const Caller& caller, StreamPtr<v1::HostEvent> stream) = 0;
};

/// Destroy it after the loop has stopped, and after the service, which holds its streams.
class Server : NonMovable {
 public:
  virtual ~Server() = default;

  /// The port that it listens on, if its target has one.
  [[nodiscard]] virtual std::uint16_t port() const = 0;
};

struct ServerOptions {
  std::string target;
  Authenticator& authenticator;
  EventLoop& loop;
  /// A silent peer is dropped within this time; with 0, never.
  Duration heartbeat_timeout;
  Bytes largest_message;
};

/// With health checking and reflection, which need authentication too.
std::unique_ptr<Server> serve(ManagerService& service, AdminService& admin,
                              const ServerOptions& options);
std::unique_ptr<Server> serve(ExecutorService& service, const ServerOptions& options);

}  // namespace fallow::rpc
