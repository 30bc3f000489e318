#pragma once

#include "common/rpc/server.hpp"
#include "manager/service/drains.hpp"
#include "manager/service/slurm_monitor.hpp"
#include "manager/web/web_service.hpp"

namespace fallow::manager {

/// Answers the requests that have one reply, most of them from the `fallow` command.
class AdminRpc final : public rpc::AdminService {
 public:
  AdminRpc(Scheduler& scheduler, const ExecutorTable& executors, Drains& drains, Recorder& recorder,
           Messenger& messenger)
      : scheduler_(scheduler),
        executors_(executors),
        drains_(drains),
        recorder_(recorder),
        messenger_(messenger) {}

  /// Each is null if the config has none.
  void start(SlurmMonitor* monitor, const WebService* web_service) {
    monitor_ = monitor;
    web_service_ = web_service;
  }

  [[nodiscard]] v1::ListNodesReply nodes(bool with_features) const;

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
  Scheduler& scheduler_;
  const ExecutorTable& executors_;
  Drains& drains_;
  Recorder& recorder_;
  Messenger& messenger_;
  SlurmMonitor* monitor_ = nullptr;
  const WebService* web_service_ = nullptr;
};

}  // namespace fallow::manager
