#pragma once

#include "common/rpc/server.hpp"
#include "executor/service/manager_client.hpp"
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
  struct Visitor {
    rpc::Caller caller;
    rpc::StreamPtr<v1::HostEvent> stream;
    std::optional<v1::HostRequest::Start> start{};  ///< While it waits for the offer.
    Subscription patience{};
    std::unique_ptr<Session> session{};
  };
  using Visitors = std::list<Visitor>;

  /// Where a guest's stream has gone. Its number is 0 until it has joined.
  struct Stay {
    std::uint64_t grant = 0;
    std::uint32_t guest = 0;
  };

  void on_order(const v1::NodeOrder& order);
  void on_offer(const Grant& grant);
  void lapse(std::uint64_t grant);
  void on_request(Visitors::iterator visitor, v1::HostRequest& request);
  [[nodiscard]] bool has_offer_for(const Visitor& visitor) const;
  void admit(Visitors::iterator visitor);
  Stay join(Visitors::iterator visitor, const v1::HostRequest::Join& join);
  void on_reclaimed(WorkerPlace worker);
  void on_manager_lost();
  void review();
  void reclaim_all(const std::string& why, Duration grace);
  void on_session_over(Visitors::iterator visitor, std::uint64_t grant);
  void turn_away(Visitors::iterator visitor, const Error& why);
  void end_sessions();
  void report_usage();

  Book book_;
  Spares spares_;
  CodeCache cache_;
  Tally tally_;
  Facilities facilities_;
  std::unique_ptr<Uplink> uplink_;
  std::map<std::uint64_t, Subscription> lapses_;
  Visitors visitors_;
  Sessions sessions_;
  std::unique_ptr<ScratchGuard> scratch_;  ///< Only at a site.
  std::unique_ptr<Steward> steward_;       ///< Only in resident mode.
  Subscription orphaned_;
  bool is_stopping_ = false;
  bool is_handing_over_ = false;  ///< It is stopping, and its clients are to go elsewhere.
  Time stop_by_;
  Subscription next_report_;
};

}  // namespace fallow::executor
