#include "executor/service/service.hpp"

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/rpc/slurm_messages.hpp"
#include "common/rpc/yield_messages.hpp"
#include "executor/allocator/fit_workers.hpp"

namespace fallow::executor {
namespace {

/// How long an offer keeps its cores from others, if its client neither comes nor withdraws.
constexpr Duration kOfferLasts = 10s;
/// The client may hear of a grant before we do.
constexpr Duration kOfferMayLag = 2s;

Grant from_wire(const v1::Grant& message) {
  return {.id = message.id(),
          .lease = message.lease(),
          .user = message.uid(),
          .label = message.label(),
          .workers = message.workers(),
          .cores = {message.cores().begin(), message.cores().end()},
          .memory_per_worker = message.memory_per_worker(),
          .ends = Clock::now() + from_milliseconds(message.time_left_ms()),
          .account = message.account()};
}

}  // namespace

Service::Service(const Settings& settings, EventLoop& loop, Launcher& launcher)
    : settings_(settings),
      loop_(loop),
      launcher_(launcher),
      allocator_(settings.lent.cores.size(), settings.lent.memory),
      warm_pool_(launcher, loop, static_cast<std::size_t>(settings.spare_workers)),
      // At a site no user may fill it alone.
      cache_(settings.code_cache, settings.code_cache / (settings.access.is_site ? 2 : 1)),
      node_metrics_(loop, [this](const v1::Incident& incident) {
        manager_client_->report_incident(incident);
      }) {
  if (launcher.config().scratch.exist()) {
    scratch_ = std::make_unique<ScratchGuard>(settings, loop, launcher, sessions_, [this] {
      if (reclaimer_) return reclaimer_->hold(scratch_->why_closed());
      node::Lendable lendable = allocator_.lendable();
      lendable.reason = scratch_->why_closed();
      allocator_.set_lendable(lendable);
      v1::NodeReport report;
      *report.mutable_lendable() = rpc::to_wire(lendable);
      if (!manager_client_) return;
      next_review_ = loop_.after(0s, [this] { review(); });
      manager_client_->report(std::move(report));
    });
  }
  if (settings.slurm != SlurmMode::resident) return;
  launcher.on_wiped = [this] { review(); };
  reclaimer_ = std::make_unique<SlurmReclaimer>(
      settings, loop, launcher, warm_pool_, cache_, allocator_, sessions_,
      [this](v1::NodeReport report) {
        return manager_client_ && manager_client_->report(std::move(report));
      },
      [this](const Grant& grant) { manager_client_->report_changed(grant); });
}

Service::~Service() {
  launcher_.on_wiped = {};
  end_sessions();
}

void Service::end_sessions() {
  is_stopping_ = true;
  for (const auto& [grant, session] : sessions_)
    session->end(Error(ErrorCode::node_lost, "the executor is stopping"));
}

void Service::register_with(rpc::Client& manager, const std::string& address,
                            const std::function<void(const std::string&)>& on_link) {
  ManagerClient::Handlers handlers{
      .on_registering =
          [this](v1::NodeReport::Registration& registration) {
            if (reclaimer_) reclaimer_->complete(registration);
          },
      .on_welcome =
          [this, on_link] {
            orphaned_ = {};
            on_link("");
          },
      .on_order = [this](const v1::NodeOrder& order) { on_order(order); },
      .on_lost =
          [this, on_link](const std::string& why) {
            on_manager_lost();
            on_link(why);
          }};
  manager_client_ = std::make_unique<ManagerClient>(
      settings_,
      ManagerClient::Identity{address, launcher_.config().cgroups.kind(), settings_.unsent_file},
      allocator_, manager, loop_, std::move(handlers));
  report_usage();
}

void Service::on_manager_lost() {
  allocator_.on_manager_lost();
  lapses_.clear();
  survey_ = {};
  reclaimer_ ? reclaimer_->on_manager_lost() : review();
  // A job that nobody can use must not go on costing its user; and sshd takes hours to notice that
  // a machine has vanished.
  if ((settings_.slurm != SlurmMode::job && !settings_.is_tethered_from_afar) || orphaned_ ||
      is_stopping_)
    return;
  orphaned_ = loop_.after(settings_.leave_after, [this] {
    if (sessions_.empty()) {
      fail(ErrorCode::unreachable, "the manager at {} has not answered for {}", settings_.manager,
           format_duration(settings_.leave_after));
    }
    orphaned_ = {};
  });
}

void Service::reclaim_all(const std::string& why, Duration grace) {
  for (const auto& [grant, session] : sessions_) session->reclaim_all(why, grace);
}

void Service::reconsider(bool must_tell_manager) {
  warm_pool_.resize(static_cast<std::size_t>(settings_.spare_workers));
  report_usage();
  if (must_tell_manager) manager_client_->report_contact();
}

void Service::stop(std::optional<Duration> grace) {
  if (!std::exchange(is_stopping_, true)) {
    manager_client_->leave();
    if (grace > 1s && !sessions_.empty())
      log::info("running calls have {} to end. A second signal cuts that short",
                format_duration(*grace));
  }
  orphaned_ = {};
  stop_by_ = Clock::now() + grace.value_or(0s) + 3s;
  while (!allocator_.offered().empty()) lapse(allocator_.offered().begin()->first);
  if (!grace) return end_sessions();
  is_handing_over_ = true;
  reclaim_all(
      settings_.slurm == SlurmMode::job ? "its Slurm job is ending" : "its executor is stopping",
      *grace);
}

void Service::wind_down() {
  while ((!sessions_.empty() || manager_client_->awaits_storage()) && Clock::now() < stop_by_) {
    const Subscription pause = loop_.after(2ms, [this] { loop_.stop(); });
    loop_.run();
  }
}

std::string Service::metrics(bool is_config_stale) const {
  const node::Lendable& lendable = allocator_.lendable();
  const std::set<unsigned>& held = allocator_.held_cores();
  const auto is_held = [&](unsigned core) { return held.contains(core); };
  const auto cores = static_cast<double>(settings_.lent.cores.size());
  const auto leased = static_cast<double>(held.size());
  const double barred = static_cast<double>(lendable.withheld.size()) -
                        static_cast<double>(std::ranges::count_if(lendable.withheld, is_held));
  const bool lends = lendable.reason.empty() && manager_client_->lends();
  const double idle = lends ? cores - leased - barred : 0;
  double workers = 0;
  std::map<std::string, double> paused{{"job", 0}, {"share", 0}};
  double memory = 0;
  for (const auto& [id, grant] : allocator_.admitted()) {
    workers += grant.running_workers();
    paused["job"] += static_cast<double>(grant.paused.size() - grant.paused_for_share());
    paused["share"] += grant.paused_for_share();
    memory += static_cast<double>(grant.held_memory());
  }
  std::vector<v1::Consumption> running;
  for (const auto& [id, session] : sessions_) running.push_back(session->usage().used());

  http::Metrics metrics("fallow_executor_");
  metrics.add("registered", "Whether the manager knows this node.",
              manager_client_->is_welcome() ? 1 : 0);
  metrics.add("config_stale", "Whether the last reload left anything undone.",
              is_config_stale ? 1 : 0);
  metrics.add("cores", "Cores, by who has them.", "state",
              {{"slurm", lendable.job_cores},
               {"leased", leased},
               {"idle", idle},
               {"withheld", std::max(0.0, cores - lendable.job_cores - leased - idle)}});
  metrics.add("leased_memory_bytes", "Memory held by leases.", memory);
  metrics.add("workers", "Workers that leases hold.", workers);
  metrics.add("paused_workers", "Workers whose cores went to a job, or to another user's share.",
              "reason", paused);
  metrics.add("throttled_seconds_total", "Time for which workers were frozen for slowing a job.",
              std::chrono::duration<double>(throttled_).count());
  metrics.add("spare_workers", "Workers kept started.", static_cast<double>(warm_pool_.size()));
  node_metrics_.describe(metrics, running);
  return metrics.text();
}

void Service::report_usage() {
  for (const auto& [grant, session] : sessions_) {
    manager_client_->report_usage(session->usage());
    for (WorkerProcess* worker : session->workers()) worker->pages().sample_progress();
  }
  manager_client_->resend_usage();
  next_report_ = loop_.after(settings_.report_every, [this] { report_usage(); });
}

// The manager's orders.

void Service::on_order(const v1::NodeOrder& order) {
  if (reclaimer_) reclaimer_->on_order(order);
  if (order.has_reclaim()) {
    // What is on offer would be admitted a moment later.
    while (!allocator_.offered().empty()) lapse(allocator_.offered().begin()->first);
    reclaim_all(order.reclaim().reason(),
                std::max(from_milliseconds(order.reclaim().grace_ms()), settings_.grace));
  }
  if (order.has_offer()) on_offer(from_wire(order.offer()));
  if (order.has_lapse()) lapse(order.lapse());
  if (order.has_survey()) survey(from_milliseconds(order.survey().min_run_time_ms()));
  if (order.has_yield()) on_yield(order.yield());
  if (order.has_yield_over()) {
    allocator_.reserve_for({});
    review();
  }
  if (order.has_extend()) {
    allocator_.extend(order.extend().grant(),
                      Clock::now() + from_milliseconds(order.extend().time_left_ms()));
  }
  if (order.has_end()) {
    lapse(order.end().grant());
    if (const auto found = sessions_.find(order.end().grant()); found != sessions_.end()) {
      found->second->end(Error(ErrorCode::cancelled, order.end().reason()));
    }
  }
}

void Service::on_offer(const Grant& grant) {
  // It crossed with the news that we are leaving.
  if (is_stopping_) return manager_client_->report_ended(grant.id);
  allocator_.offer(grant);
  lapses_[grant.id] = loop_.after(kOfferLasts, [this, id = grant.id] { lapse(id); });
  const auto early = std::ranges::find_if(
      connections_, [this](const Connection& connection) { return has_offer_for(connection); });
  if (early != connections_.end()) admit(early);
}

void Service::lapse(std::uint64_t grant) {
  lapses_.erase(grant);
  if (!allocator_.lapse(grant)) return;
  // A paused worker may have been kept from its cores.
  if (!is_stopping_) review();
  manager_client_->report_ended(grant);
}

void Service::survey(Duration min_run_time) {
  // A worker is known to be idle only at a second look.
  for (const auto& [id, session] : sessions_) {
    for (WorkerProcess* worker : session->workers()) worker->pages().sample_idle_time();
  }
  survey_ = loop_.after(kIdleAfter, [=, this] {
    v1::NodeReport report;
    *report.mutable_yieldable() =
        rpc::to_wire(list_yieldable(allocator_, view_of(sessions_), min_run_time));
    manager_client_->report(std::move(report));
  });
}

void Service::on_yield(const v1::NodeOrder::Yield& order) {
  allocator_.reserve_for(order.for_uid());
  std::set<WorkerRef> chosen;
  for (const node::Yieldable& each : rpc::from_wire(order.chosen()))
    chosen.insert({each.grant, each.worker});
  fit_workers(chosen);
}

// Clients.

rpc::Handlers<v1::HostRequest> Service::host(const rpc::Caller& caller,
                                             rpc::StreamPtr<v1::HostEvent> stream) {
  const auto connection = connections_.insert(connections_.end(), {caller, std::move(stream)});
  connection->timeout = loop_.after(kOfferLasts, [=, this] {
    refuse(connection, {ErrorCode::protocol, "the client did not name its grant in time"});
  });
  const auto place = std::make_shared<GuestPlace>();
  return {[=, this](v1::HostRequest& request) {
            if (place->guest != 0)
              return sessions_.at(place->grant)->on_guest_request(place->guest, request);
            if (request.has_join() && !connection->session && !connection->start) {
              *place = join(connection, request.join());
            } else {
              on_request(connection, request);
            }
          },
          [=, this](const std::optional<Error>& error) {
            if (place->guest != 0) {
              sessions_.at(place->grant)->remove_guest(place->guest);
            } else if (connection->session) {
              connection->session->end(error);
            } else {
              connections_.erase(connection);
            }
          }};
}

void Service::on_request(Connections::iterator connection, v1::HostRequest& request) {
  if (reclaimer_) reclaimer_->poll_hooks();  // The request may start a worker.
  if (connection->session) return connection->session->on_request(request);
  if (!request.has_start() || connection->start) {
    fail(ErrorCode::protocol, "a stream begins with one start order, and waits for admission");
  }
  if (is_stopping_)
    fail(is_handing_over_ ? ErrorCode::reclaimed : ErrorCode::node_lost,
         "the executor is stopping");
  connection->start = std::move(*request.mutable_start());
  if (has_offer_for(*connection)) return admit(connection);
  connection->timeout = loop_.after(kOfferMayLag, [=, this] {
    refuse(connection, {ErrorCode::no_capacity, "the grant has lapsed, or is not yours"});
  });
}

bool Service::has_offer_for(const Connection& connection) const {
  if (!connection.start) return false;
  const auto offer = allocator_.offered().find(connection.start->grant());
  if (offer == allocator_.offered().end()) return false;
  // In personal mode there is one user, whose uid may differ from one machine to the next.
  return !settings_.access.is_site ||
         (!connection.caller.holds_key && connection.caller.uid == offer->second.user);
}

void Service::admit(Connections::iterator connection) {
  const v1::HostRequest::Start start = std::exchange(connection->start, std::nullopt).value();
  const std::uint64_t id = start.grant();
  if (reclaimer_) reclaimer_->poll_hooks();
  try {
    if (scratch_ && !scratch_->why_closed().empty())
      throw Error(ErrorCode::no_capacity, scratch_->why_closed());
    const Grant& grant = allocator_.admit(id);
    node_metrics_.on_admitted();
    log::info({.lease = grant.lease}, "lease {} of uid {}: admitted {}", grant.lease, grant.user,
              counted(grant.workers, "worker"));
    connection->session = std::make_unique<GrantSession>(
        grant, std::move(connection->stream), settings_, loop_,
        GrantSession::Handlers{
            [=, this](unsigned worker) {
              allocator_.shrink({id, worker});
              on_grant_changed(id);
            },
            [=, this](unsigned worker, Pause pause) {
              allocator_.pause({id, worker}, pause);
              on_grant_changed(id);
            },
            [this] { review(); }, [=, this] { on_session_over(connection, id); },
            [this] {
              if (scratch_) scratch_->review();
              if (reclaimer_) reclaimer_->protect_jobs();
            },
            [this](Duration time) { throttled_ += time; },
            [this](v1::Incident incident) { node_metrics_.on_incident(std::move(incident)); }});
  } catch (const Error& refusal) {
    lapse(id);
    return refuse(connection, refusal);
  }
  lapses_.erase(id);
  connection->timeout = {};
  GrantSession& session = *(sessions_[id] = connection->session.get());
  try {
    session.start(start,
                  std::make_unique<WorkerStarter>(start, session.grant(), connection->caller.gid,
                                                  settings_, launcher_, warm_pool_),
                  cache_);
  } catch (const std::exception& failure) {
    session.end(as_error(failure));
  }
  manager_client_->report_usage(session.usage());
  if (awaits_idle_worker(allocator_)) review();
  if (reclaimer_) reclaimer_->shrink_cache();
}

Service::GuestPlace Service::join(Connections::iterator connection,
                                  const v1::HostRequest::Join& join) {
  const auto found = sessions_.find(join.grant());
  const rpc::Caller& caller = connection->caller;
  if (found == sessions_.end() ||
      (settings_.access.is_site && (caller.holds_key || caller.uid != found->second->grant().user)))
    fail(ErrorCode::no_capacity, "the grant has not begun, has ended, or is not yours");
  found->second->check_guest(join.secret(), sessions_);
  const GuestPlace place{join.grant(), found->second->add_guest(std::move(connection->stream))};
  connections_.erase(connection);
  return place;
}

void Service::on_grant_changed(std::uint64_t grant) {
  // First, or the manager would offer the cores that paused workers get.
  review();
  manager_client_->report_changed(allocator_.admitted().at(grant));
}

void Service::fit_workers(const std::set<WorkerRef>& chosen) {
  executor::fit_workers(
      allocator_, sessions_, "its node cannot keep it", settings_.grace,
      [this](const Grant& grant) { manager_client_->report_changed(grant); }, chosen);
}

void Service::review() {
  reclaimer_ ? reclaimer_->review() : fit_workers();
  next_review_ = awaits_idle_worker(allocator_) ? loop_.after(2 * kIdleAfter, [this] { review(); })
                                                : Subscription();
}

void Service::on_session_over(Connections::iterator connection, std::uint64_t grant) {
  v1::GrantUsage usage = connection->session->usage();
  usage.set_is_final(true);
  sessions_.erase(grant);
  connections_.erase(connection);
  allocator_.release(grant);
  if (scratch_) scratch_->review();
  node_metrics_.on_over(usage.used());
  node_metrics_.flush();
  review();
  manager_client_->report_ended(grant);
  manager_client_->report_usage(usage);
}

void Service::refuse(Connections::iterator connection, const Error& why) {
  connection->stream->close(why);
  connections_.erase(connection);
}

}  // namespace fallow::executor
