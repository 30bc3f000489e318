#include "executor/daemon/service.hpp"

#include "common/base/log.hpp"
#include "common/base/text.hpp"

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
      facilities_{settings, launcher, loop, spares_, cache_} {
  if (settings.slurm != SlurmMode::resident) return;
  steward_ = std::make_unique<Steward>(
      facilities_, book_, sessions_,
      [this](v1::NodeReport report) { return uplink_ && uplink_->report(std::move(report)); });
}

Service::~Service() { end_sessions(); }

void Service::end_sessions() {
  is_stopping_ = true;
  for (const auto& [grant, session] : sessions_)
    session->end(Error(ErrorCode::node_lost, "the executor is stopping"));
}

void Service::register_with(rpc::Client& manager, const std::string& address, Task on_welcome) {
  Uplink::Handlers handlers{.on_registering =
                                [this](v1::NodeReport::Registration& registration) {
                                  if (steward_) steward_->complete(registration);
                                },
                            .on_welcome =
                                [this, on_welcome = std::move(on_welcome)] {
                                  orphaned_ = {};
                                  on_welcome();
                                },
                            .on_order = [this](const v1::NodeOrder& order) { on_order(order); },
                            .on_lost = [this] { on_manager_lost(); }};
  uplink_ = std::make_unique<Uplink>(
      facilities_.settings,
      Uplink::Identity{address, facilities_.launcher.premises().cgroups.kind()}, book_, manager,
      facilities_.loop, std::move(handlers));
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

void Service::wind_down() {
  const Settings& settings = facilities_.settings;
  is_stopping_ = true;
  orphaned_ = {};
  if (settings.slurm == SlurmMode::off) {
    end_sessions();
  } else {
    reclaim_all(
        settings.slurm == SlurmMode::job ? "its Slurm job is ending" : "its executor is stopping",
        settings.grace);
  }
  EventLoop& loop = facilities_.loop;
  const Time deadline = Clock::now() + settings.grace + 3s;
  while ((!sessions_.empty() || uplink_->awaits_storage()) && Clock::now() < deadline) {
    const Subscription pause = loop.after(2ms, [&loop] { loop.stop(); });
    loop.run();
  }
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
  // It goes with the node, in a moment. Reported as ended, it would only be offered again.
  if (is_stopping_) return;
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
    fail(facilities_.settings.slurm == SlurmMode::off ? ErrorCode::node_lost : ErrorCode::reclaimed,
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
    const Grant& grant = book_.admit(id);
    log::info("lease {} of uid {}: admitted {}", grant.lease, grant.user,
              counted(grant.workers, "worker"));
    visitor->session = std::make_unique<Session>(
        facilities_, grant, std::move(visitor->stream),
        Session::Handlers{[=, this](unsigned worker) { on_reclaimed({id, worker}); },
                          [this] { review(); }, [=, this] { on_session_over(visitor, id); }});
  } catch (const Error& refusal) {
    lapse(id);
    return turn_away(visitor, refusal);
  }
  lapses_.erase(id);
  visitor->patience = {};
  sessions_[id] = visitor->session.get();
  visitor->session->start(start, visitor->caller.gid);
  uplink_->report_usage(visitor->session->usage());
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
  if (!is_stopping_) uplink_->report_shrunk(grant.id, grant.cores_of(worker.second));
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
  // A node that is stopping keeps its cores out of the ledger until it has gone.
  if (!is_stopping_) uplink_->report_ended(grant);
  uplink_->report_usage(usage);
  review();
}

void Service::turn_away(Visitors::iterator visitor, const Error& why) {
  visitor->stream->close(why);
  visitors_.erase(visitor);
}

}  // namespace fallow::executor
