#pragma once

#include "manager/service/admin_rpc.hpp"
#include "manager/service/pilots.hpp"
#include "manager/service/settings.hpp"
#include "manager/service/slurm_monitor.hpp"
#include "manager/web/web_service.hpp"

namespace fallow::manager {

/// Turns clients' and executors' messages into the scheduler's events, and its decisions into
/// messages.
class Service final : public rpc::ManagerService, Messenger {
 public:
  Service(const Settings& settings, EventLoop& loop);

  /// Begins to follow Slurm, if the config says so. `address` is where the server listens, and
  /// `web_service` is null if there is no page.
  void start(const std::string& address, const WebService* web_service);
  /// Call it when the settings have changed.
  void reconsider();

  [[nodiscard]] Status status() const;
  rpc::AdminService& admin() { return admin_; }

  rpc::Handlers<v1::LeaseRequest> acquire(const rpc::Caller& caller,
                                          rpc::StreamPtr<v1::LeaseEvent> stream) override;
  rpc::Handlers<v1::NodeReport> attach(const rpc::Caller& caller,
                                       rpc::StreamPtr<v1::NodeOrder> stream) override;

 private:
  struct Requester {
    rpc::StreamPtr<v1::LeaseEvent> stream;
    bool has_asked = false;
    bool has_needs = false;
    std::vector<GrantRef> offers;
    LeaseName lease{};
    Time asked = Clock::now();
  };

  void on_request(RequestId request_id, const rpc::Caller& caller, const v1::LeaseRequest& request);
  void answer_guest(RequestId request_id, UserId user, const std::string& lease);
  void forget_request(RequestId request_id);
  void on_lendable(const std::string& node, const node::Lendable& lendable);
  void on_report(ExecutorTable::Handle executor, const v1::NodeReport& report);
  void register_node(ExecutorTable::Handle executor,
                     const v1::NodeReport::Registration& registration);
  void on_detach(ExecutorTable::Handle executor);
  void order(const std::string& node, const std::function<void(v1::NodeOrder&)>& compose) override;

  void record_incident(const std::string& node, v1::Incident incident);

  void carry_out(const Decisions& decisions) override;
  void send(RequestId request_id, const Waiting& waiting);
  void send(RequestId request_id, const Begun& begun);
  void send(RequestId request_id, const Offer& offer);
  void send(RequestId request_id, const Refused& refused);

  const Settings& settings_;
  EventLoop& loop_;
  Scheduler scheduler_;
  std::uint64_t last_request_id_ = 0;
  std::map<RequestId, Requester> requesters_;
  ExecutorTable executors_;
  Subscription next_tick_;
  Recorder recorder_;
  EventLog event_log_;
  Drains drains_;
  AdminRpc admin_;
  std::unique_ptr<SlurmMonitor> monitor_;
  std::unique_ptr<Pilots> pilots_;
};

}  // namespace fallow::manager
