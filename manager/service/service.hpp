#pragma once

#include <list>

#include "common/rpc/server.hpp"
#include "manager/ledger/ledger.hpp"
#include "manager/service/settings.hpp"

namespace fallow::manager {

/// Turns messages into the ledger's events, and its decisions into messages.
class Service final : public rpc::ManagerService {
 public:
  Service(const Settings& settings, EventLoop& loop);

  rpc::Handlers<v1::LeaseRequest> acquire(const rpc::Caller& caller,
                                          rpc::StreamPtr<v1::LeaseEvent> stream) override;
  rpc::Handlers<v1::NodeReport> attach(const rpc::Caller& caller,
                                       rpc::StreamPtr<v1::NodeOrder> stream) override;
  v1::ListNodesReply list_nodes(const rpc::Caller& caller,
                                const v1::ListNodesRequest& request) override;
  v1::ListLeasesReply list_leases(const rpc::Caller& caller,
                                  const v1::ListLeasesRequest& request) override;

 private:
  struct Requester {
    rpc::StreamPtr<v1::LeaseEvent> stream;
    bool has_asked = false;
    std::vector<std::pair<std::string, GrantId>> offers;  ///< With their nodes.
  };
  struct Executor {
    rpc::StreamPtr<v1::NodeOrder> stream;
    v1::NodeContact contact{};  ///< Its name is empty until it has registered.
    std::string instance{};
  };
  using Executors = std::list<Executor>;

  void on_request(Ticket ticket, const rpc::Caller& caller, const v1::LeaseRequest& request);
  void dismiss(Ticket ticket);
  void on_report(Executors::iterator executor, const v1::NodeReport& report);
  void enrol(Executors::iterator executor, const v1::NodeReport::Registration& registration);
  void on_detach(Executors::iterator executor);

  void carry_out(const Decisions& decisions);
  void tell(Ticket ticket, const Waiting& waiting);
  void tell(Ticket ticket, const Begun& begun);
  void tell(Ticket ticket, const Offer& offer);
  void tell(Ticket ticket, const Refused& refused);

  EventLoop& loop_;
  Ledger ledger_;
  std::uint64_t last_ticket_ = 0;
  std::map<Ticket, Requester> requesters_;
  Executors executors_;
  std::map<std::string, Executors::iterator> by_name_;
  Subscription next_tick_;
};

}  // namespace fallow::manager
