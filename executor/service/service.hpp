#pragma once

#include "common/rpc/server.hpp"
#include "executor/service/manager_client.hpp"
#include "executor/service/node_metrics.hpp"
#include "executor/service/scratch_guard.hpp"
#include "executor/slurm/slurm_reclaimer.hpp"

namespace fallow::executor {

/// Matches the manager's offers with the clients that come for them.
class Service final : public rpc::ExecutorService {
 public:
  Service(const Settings& settings, EventLoop& loop, Launcher& launcher);
  ~Service() override;

  /// Starts lending. `address` is where clients find this executor. `on_link` is told why the
  /// manager is away, or with an empty text that it has taken us in.
  void register_with(rpc::Client& manager, const std::string& address,
                     const std::function<void(const std::string&)>& on_link);
  /// Call it when the settings have changed.
  void reconsider(bool must_tell_manager);
  /// Takes every worker back. Running calls have `grace`; with none, the sessions just end.
  void stop(std::optional<Duration> grace);
  /// Runs the loop until the sessions' usage is stored, or until a few seconds after the grace.
  void wind_down();
  [[nodiscard]] std::string metrics(bool is_config_stale) const;

  rpc::Handlers<v1::HostRequest> host(const rpc::Caller& caller,
                                      rpc::StreamPtr<v1::HostEvent> stream) override;

 private:
  /// A client's stream, which becomes a session when its grant is admitted.
  struct Connection {
    rpc::Caller caller;
    rpc::StreamPtr<v1::HostEvent> stream;
    std::optional<v1::HostRequest::Start> start{};  ///< While it waits for the offer.
    Subscription timeout{};
    std::unique_ptr<GrantSession> session{};
  };
  using Connections = std::list<Connection>;

  /// Where a guest's stream has gone. Its number is 0 until it has joined.
  struct GuestPlace {
    std::uint64_t grant = 0;
    std::uint32_t guest = 0;
  };

  void on_order(const v1::NodeOrder& order);
  void on_offer(const Grant& grant);
  void lapse(std::uint64_t grant);
  void on_request(Connections::iterator connection, v1::HostRequest& request);
  [[nodiscard]] bool has_offer_for(const Connection& connection) const;
  void admit(Connections::iterator connection);
  GuestPlace join(Connections::iterator connection, const v1::HostRequest::Join& join);
  void on_grant_changed(std::uint64_t grant);
  void on_manager_lost();
  void survey(Duration min_run_time);
  void on_yield(const v1::NodeOrder::Yield& order);
  void fit_workers(const std::set<WorkerRef>& chosen = {});
  void review();
  void reclaim_all(const std::string& why, Duration grace);
  void on_session_over(Connections::iterator connection, std::uint64_t grant);
  void refuse(Connections::iterator connection, const Error& why);
  void end_sessions();
  void report_usage();

  const Settings& settings_;
  EventLoop& loop_;
  Launcher& launcher_;
  NodeAllocator allocator_;
  WarmPool warm_pool_;
  CodeCache cache_;
  NodeMetrics node_metrics_;
  std::unique_ptr<ManagerClient> manager_client_;
  std::map<std::uint64_t, Subscription> lapses_;
  Connections connections_;
  Sessions sessions_;
  std::unique_ptr<ScratchGuard> scratch_;      ///< Only at a site.
  std::unique_ptr<SlurmReclaimer> reclaimer_;  ///< Only in resident mode.
  Subscription survey_;
  Subscription next_review_;
  Subscription orphaned_;
  bool is_stopping_ = false;
  bool is_handing_over_ = false;  ///< It is stopping, and its clients are to go elsewhere.
  Time stop_by_;
  Duration throttled_{};
  Subscription next_report_;
};

}  // namespace fallow::executor
