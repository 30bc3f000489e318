#include "executor/service/service.hpp"

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/rpc/slurm_messages.hpp"

namespace fallow::executor {
namespace {

/// How long an offer keeps its cores from others, if its client neither comes nor withdraws.
constexpr Duration kOfferLasts = 10s;
/// The client may hear of a grant before we do.
constexpr Duration kOfferMayLag = 2s;

Grant from_wire(const v1::Holding& holding) {
  return {.id = holding.id(),
          .lease = holding.lease(),
          .user = holding.uid(),
          .label = holding.label(),
          .workers = holding.workers(),
          .cores = {holding.cores().begin(), holding.cores().end()},
          .memory_per_worker = holding.memory_per_worker(),
          .ends = Clock::now() + from_milliseconds(holding.time_left_ms()),
          .account = holding.account()};
}

}  // namespace

Service::Service(const Settings& settings, EventLoop& loop, Launcher& launcher)
    : book_(settings.lent.cores.size(), settings.lent.memory),
      spares_(launcher, loop, static_cast<std::size_t>(settings.spare_workers)),
      // At a site no user may fill it alone.
      cache_(settings.code_cache, settings.code_cache / (settings.access.is_site ? 2 : 1)),
      tally_(loop, [this](const v1::Incident& incident) { uplink_->report_incident(incident); }),
      facilities_{settings, launcher, loop, spares_, cache_, tally_} {
  if (launcher.premises().scratch.exist()) {
    scratch_ = std::make_unique<ScratchGuard>(facilities_, sessions_, [this] {
      if (steward_) return steward_->hold(scratch_->why_closed());
      node::Supply supply = book_.supply();
      supply.reason = scratch_->why_closed();
      book_.set_supply(supply);
      v1::NodeReport report;
      *report.mutable_supply() = rpc::to_wire(supply);
      if (uplink_) uplink_->report(std::move(report));
    });
  }
  if (settings.slurm != SlurmMode::resident) return;
  launcher.on_wiped = [this] { review(); };
  steward_ = std::make_unique<Steward>(
      facilities_, book_, sessions_,
      [this](v1::NodeReport report) { return uplink_ && uplink_->report(std::move(report)); });
}

Service::~Service() {
  facilities_.launcher.on_wiped = {};
  end_sessions();
}

void Service::end_sessions() {
  is_stopping_ = true;
  for (const auto& [grant, session] : sessions_)
    session->end(Error(ErrorCode::node_lost, "the executor is stopping"));
}

void Service::register_with(rpc::Client& manager, const std::string& address,
                            const std::function<void(const std::string&)>& on_link) {
  Uplink::Handlers handlers{.on_registering =
                                [this](v1::NodeReport::Registration& registration) {
                                  if (steward_) steward_->complete(registration);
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
  uplink_ = std::make_unique<Uplink>(
      facilities_.settings,
      Uplink::Identity{address, facilities_.launcher.premises().cgroups.kind(),
                       facilities_.settings.unsent_file},
      book_, manager, facilities_.loop, std::move(handlers));
  report_usage();
}

void Service::on_manager_lost() {
  book_.drop_offers();
  lapses_.clear();
  if (steward_) steward_->on_manager_lost();
  const Settings& settings = facilities_.settings;
  // A job that nobody can use must not go on costing its user; and sshd takes hours to notice that
  // a machine has vanished.
  if ((settings.slurm != SlurmMode::job && !settings.is_tethered_from_afar) || orphaned_ ||
      is_stopping_)
    return;
  orphaned_ = facilities_.loop.after(settings.leave_after, [this, &settings] {
    if (sessions_.empty()) {
      fail(ErrorCode::unreachable, "the manager at {} has not answered for {}", settings.manager,
           format_duration(settings.leave_after));
    }
    orphaned_ = {};
  });
}

void Service::reclaim_all(const std::string& why, Duration grace) {
  for (const auto& [grant, session] : sessions_) session->reclaim_all(why, grace);
}

void Service::reconsider(bool must_tell_manager) {
  spares_.resize(static_cast<std::size_t>(facilities_.settings.spare_workers));
  report_usage();
  if (must_tell_manager) uplink_->report_contact();
}

void Service::stop(std::optional<Duration> grace) {
  if (!std::exchange(is_stopping_, true)) {
    uplink_->leave();
    if (grace > 1s && !sessions_.empty())
      log::info("running calls have {} to end. A second signal cuts that short",
                format_duration(*grace));
  }
  orphaned_ = {};
  stop_by_ = Clock::now() + grace.value_or(0s) + 3s;
  while (!book_.offered().empty()) lapse(book_.offered().begin()->first);
  if (!grace) return end_sessions();
  is_handing_over_ = true;
  reclaim_all(facilities_.settings.slurm == SlurmMode::job ? "its Slurm job is ending"
                                                           : "its executor is stopping",
              *grace);
}

void Service::wind_down() {
  EventLoop& loop = facilities_.loop;
  while ((!sessions_.empty() || uplink_->awaits_storage()) && Clock::now() < stop_by_) {
    const Subscription pause = loop.after(2ms, [&loop] { loop.stop(); });
    loop.run();
  }
}

std::string Service::metrics(bool is_config_stale) const {
  const node::Supply& supply = book_.supply();
  const std::set<unsigned>& held = book_.held_cores();
  const auto is_held = [&](unsigned core) { return held.contains(core); };
  const auto cores = static_cast<double>(facilities_.settings.lent.cores.size());
  const auto leased = static_cast<double>(held.size());
  const double barred = static_cast<double>(supply.withheld.size()) -
                        static_cast<double>(std::ranges::count_if(supply.withheld, is_held));
  const bool lends = supply.reason.empty() && uplink_->lends();
  const double idle = lends ? cores - leased - barred : 0;
  double workers = 0;
  double memory = 0;
  for (const auto& [id, grant] : book_.admitted()) {
    workers += grant.held_workers();
    memory += static_cast<double>(grant.held_workers() * grant.memory_per_worker);
  }
  std::vector<v1::Consumption> running;
  for (const auto& [id, session] : sessions_) running.push_back(session->usage().used());

  web::Metrics metrics("fallow_executor_");
  metrics.add("registered", "Whether the manager knows this node.", uplink_->is_welcome() ? 1 : 0);
  metrics.add("config_stale", "Whether the last reload left anything undone.",
              is_config_stale ? 1 : 0);
  metrics.add("cores", "Cores, by who has them.", "state",
              {{"slurm", supply.job_cores},
               {"leased", leased},
               {"idle", idle},
               {"withheld", std::max(0.0, cores - supply.job_cores - leased - idle)}});
  metrics.add("leased_memory_bytes", "Memory held by leases.", memory);
  metrics.add("workers", "Workers that leases hold.", workers);
  metrics.add("spare_workers", "Workers kept started.", static_cast<double>(spares_.size()));
  tally_.describe(metrics, running);
  return metrics.text();
}

void Service::report_usage() {
  for (const auto& [grant, session] : sessions_) uplink_->report_usage(session->usage());
  uplink_->resend_usage();
  next_report_ =
      facilities_.loop.after(facilities_.settings.report_every, [this] { report_usage(); });
}

// The manager's orders.

void Service::on_order(const v1::NodeOrder& order) {
  if (steward_) steward_->on_order(order);
  if (order.has_reclaim()) {
    // What is on offer would be admitted a moment later.
    while (!book_.offered().empty()) lapse(book_.offered().begin()->first);
    reclaim_all(order.reclaim().reason(), std::max(from_milliseconds(order.reclaim().grace_ms()),
                                                   facilities_.settings.grace));
  }
  if (order.has_offer()) on_offer(from_wire(order.offer()));
  if (order.has_lapse()) lapse(order.lapse());
  if (order.has_extend()) {
    book_.extend(order.extend().grant(),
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
  if (is_stopping_) return uplink_->report_ended(grant.id);
  book_.offer(grant);
  lapses_[grant.id] = facilities_.loop.after(kOfferLasts, [this, id = grant.id] { lapse(id); });
  const auto early = std::ranges::find_if(
      visitors_, [this](const Visitor& visitor) { return has_offer_for(visitor); });
  if (early != visitors_.end()) admit(early);
}

void Service::lapse(std::uint64_t grant) {
  lapses_.erase(grant);
  if (book_.lapse(grant)) uplink_->report_ended(grant);
}

// Clients.

rpc::Handlers<v1::HostRequest> Service::host(const rpc::Caller& caller,
                                             rpc::StreamPtr<v1::HostEvent> stream) {
  const auto visitor = visitors_.insert(visitors_.end(), {caller, std::move(stream)});
  visitor->patience = facilities_.loop.after(kOfferLasts, [=, this] {
    turn_away(visitor, {ErrorCode::protocol, "the client did not name its grant in time"});
  });
  const auto stay = std::make_shared<Stay>();
  return {[=, this](v1::HostRequest& request) {
            if (stay->guest != 0)
              return sessions_.at(stay->grant)->on_guest_request(stay->guest, request);
            if (request.has_join() && !visitor->session && !visitor->start) {
              *stay = join(visitor, request.join());
            } else {
              on_request(visitor, request);
            }
          },
          [=, this](const std::optional<Error>& error) {
            if (stay->guest != 0) {
              sessions_.at(stay->grant)->see_off(stay->guest);
            } else if (visitor->session) {
              visitor->session->end(error);
            } else {
              visitors_.erase(visitor);
            }
          }};
}

void Service::on_request(Visitors::iterator visitor, v1::HostRequest& request) {
  if (steward_) steward_->hear_hooks();  // The request may start a worker.
  if (visitor->session) return visitor->session->on_request(request);
  if (!request.has_start() || visitor->start) {
    fail(ErrorCode::protocol, "a stream begins with one start order, and waits for admission");
  }
  if (is_stopping_)
    fail(is_handing_over_ ? ErrorCode::reclaimed : ErrorCode::node_lost,
         "the executor is stopping");
  visitor->start = std::move(*request.mutable_start());
  if (has_offer_for(*visitor)) return admit(visitor);
  visitor->patience = facilities_.loop.after(kOfferMayLag, [=, this] {
    turn_away(visitor, {ErrorCode::no_capacity, "the grant has lapsed, or is not yours"});
  });
}

bool Service::has_offer_for(const Visitor& visitor) const {
  if (!visitor.start) return false;
  const auto offer = book_.offered().find(visitor.start->grant());
  if (offer == book_.offered().end()) return false;
  // In personal mode there is one user, whose uid may differ from one machine to the next.
  return !facilities_.settings.access.is_site ||
         (!visitor.caller.holds_key && visitor.caller.uid == offer->second.user);
}

void Service::admit(Visitors::iterator visitor) {
  const v1::HostRequest::Start start = std::exchange(visitor->start, std::nullopt).value();
  const std::uint64_t id = start.grant();
  if (steward_) steward_->hear_hooks();
  try {
    if (scratch_ && !scratch_->why_closed().empty())
      throw Error(ErrorCode::no_capacity, scratch_->why_closed());
    const Grant& grant = book_.admit(id);
    tally_.on_admitted();
    log::info({.lease = grant.lease}, "lease {} of uid {}: admitted {}", grant.lease, grant.user,
              counted(grant.workers, "worker"));
    visitor->session = std::make_unique<Session>(
        facilities_, grant, std::move(visitor->stream),
        Session::Handlers{[=, this](unsigned worker) { on_reclaimed({id, worker}); },
                          [this] { review(); }, [=, this] { on_session_over(visitor, id); },
                          [this] {
                            if (scratch_) scratch_->review();
                          }});
  } catch (const Error& refusal) {
    lapse(id);
    return turn_away(visitor, refusal);
  }
  lapses_.erase(id);
  visitor->patience = {};
  sessions_[id] = visitor->session.get();
  visitor->session->start(start, visitor->caller.gid);
  uplink_->report_usage(visitor->session->usage());
  if (steward_) steward_->shrink_cache();
}

Service::Stay Service::join(Visitors::iterator visitor, const v1::HostRequest::Join& join) {
  const auto found = sessions_.find(join.grant());
  const rpc::Caller& caller = visitor->caller;
  if (found == sessions_.end() || (facilities_.settings.access.is_site &&
                                   (caller.holds_key || caller.uid != found->second->user())))
    fail(ErrorCode::no_capacity, "the grant has not begun, has ended, or is not yours");
  found->second->check_guest(join.secret(), sessions_);
  const Stay stay{join.grant(), found->second->seat_guest(std::move(visitor->stream))};
  visitors_.erase(visitor);
  return stay;
}

void Service::on_reclaimed(WorkerPlace worker) {
  book_.shrink(worker);
  const Grant& grant = book_.admitted().at(worker.first);
  uplink_->report_shrunk(grant.id, grant.cores_of(worker.second));
  review();
}

void Service::review() {
  if (steward_) steward_->review();
}

void Service::on_session_over(Visitors::iterator visitor, std::uint64_t grant) {
  v1::GrantUsage usage = visitor->session->usage();
  usage.set_is_final(true);
  sessions_.erase(grant);
  visitors_.erase(visitor);
  book_.release(grant);
  if (scratch_) scratch_->review();
  tally_.on_over(usage.used());
  tally_.flush();
  uplink_->report_ended(grant);
  uplink_->report_usage(usage);
  review();
}

void Service::turn_away(Visitors::iterator visitor, const Error& why) {
  visitor->stream->close(why);
  visitors_.erase(visitor);
}

}  // namespace fallow::executor
