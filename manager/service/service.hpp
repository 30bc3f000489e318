#pragma once

#include <list>

#include "common/rpc/server.hpp"
#include "manager/scheduler/scheduler.hpp"
#include "manager/service/pilots.hpp"
#include "manager/service/settings.hpp"
#include "manager/service/slurm_monitor.hpp"
#include "manager/web/web_service.hpp"

namespace fallow::manager {

/// Turns messages into the scheduler's events, and its decisions into messages.
class Service final : public rpc::ManagerService, Messenger {
 public:
  Service(const Settings& settings, EventLoop& loop);

  /// Begins to follow Slurm, if the config says so. `address` is where the server listens, and
  /// `web_service` is null if there is no page.
  void start(const std::string& address, const WebService* web_service);
  /// Call it when the settings have changed.
  void reconsider();

  // In survey.cpp.
  [[nodiscard]] Status status() const;

  // In service.cpp.
  rpc::Handlers<v1::LeaseRequest> acquire(const rpc::Caller& caller,
                                          rpc::StreamPtr<v1::LeaseEvent> stream) override;
  rpc::Handlers<v1::NodeReport> attach(const rpc::Caller& caller,
                                       rpc::StreamPtr<v1::NodeOrder> stream) override;

  // In questions.cpp.
  void list_nodes(const rpc::Caller& caller, const v1::ListNodesRequest& request,
                  const rpc::Answer<v1::ListNodesReply>& answer) override;
  void list_leases(const rpc::Caller& caller, const v1::ListLeasesRequest& request,
                   const rpc::Answer<v1::ListLeasesReply>& answer) override;
  void extend(const rpc::Caller& caller, const v1::ExtendRequest& request,
              const rpc::Answer<v1::Done>& answer) override;
  void end_lease(const rpc::Caller& caller, const v1::EndLeaseRequest& request,
                 const rpc::Answer<v1::Done>& answer) override;
  void drain(const rpc::Caller& caller, const v1::DrainRequest& request,
             const rpc::Answer<v1::Done>& answer) override;
  void open_page(const rpc::Caller& caller, const v1::OpenPageRequest& request,
                 const rpc::Answer<v1::OpenPageReply>& answer) override;
  void get_usage(const rpc::Caller& caller, const v1::GetUsageRequest& request,
                 const rpc::Answer<v1::GetUsageReply>& answer) override;

 private:
  struct Requester {
    rpc::StreamPtr<v1::LeaseEvent> stream;
    bool has_asked = false;
    bool has_needs = false;
    std::vector<Place> offers;
    LeaseName lease{};
    Time asked = Clock::now();
  };
  struct Executor {
    rpc::StreamPtr<v1::NodeOrder> stream;
    std::string release;
    v1::NodeContact contact{};  ///< Its name is empty until it has registered.
    std::string instance{};
    bool is_leaving = false;
  };
  using Executors = std::list<Executor>;

  void on_request(RequestId request_id, const rpc::Caller& caller, const v1::LeaseRequest& request);
  void answer_guest(RequestId request_id, UserId user, const std::string& lease);
  void dismiss(RequestId request_id);
  static std::string halt_reason(const std::string& given);
  void on_lendable(const std::string& node, const node::Lendable& lendable);
  void apply_drain(const v1::DrainRequest& request, const std::string& reason);
  void evacuate_if_ordered(const std::string& node);
  void on_report(Executors::iterator executor, const v1::NodeReport& report);
  void register_node(Executors::iterator executor,
                     const v1::NodeReport::Registration& registration);
  void on_detach(Executors::iterator executor);
  void order(const std::string& node, const std::function<void(v1::NodeOrder&)>& compose) override;

  // In survey.cpp.
  [[nodiscard]] v1::ListNodesReply nodes(bool with_features) const;
  void note(const std::string& node, v1::Incident incident);

  void carry_out(const Decisions& decisions) override;
  void tell(RequestId request_id, const Waiting& waiting);
  void tell(RequestId request_id, const Begun& begun);
  void tell(RequestId request_id, const Offer& offer);
  void tell(RequestId request_id, const Refused& refused);

  const Settings& settings_;
  EventLoop& loop_;
  Scheduler scheduler_;
  std::uint64_t last_request_id_ = 0;
  std::map<RequestId, Requester> requesters_;
  Executors executors_;
  std::map<std::string, Executors::iterator> by_name_;
  /// What operators have ordered, as the store keeps it.
  std::map<std::string, std::string> drain_orders_;
  /// Those that were given with --now, for nodes that were out of touch then.
  std::set<std::string> evacuations_;
  Subscription next_tick_;
  Recorder recorder_;
  EventLog event_log_;
  const WebService* web_service_ = nullptr;
  std::unique_ptr<SlurmMonitor> monitor_;
  std::unique_ptr<Pilots> pilots_;
};

}  // namespace fallow::manager
