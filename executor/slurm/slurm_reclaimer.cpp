#include "executor/slurm/slurm_reclaimer.hpp"

#include "common/base/log.hpp"
#include "common/base/procfs.hpp"
#include "common/rpc/slurm_messages.hpp"
#include "common/wire/codec.hpp"
#include "executor/allocator/fit_workers.hpp"
#include "executor/contention/resctrl.hpp"
#include "executor/contention/throttle.hpp"

namespace fallow::executor {
namespace {

/// How long a job waits for the manager to say which cores are its own.
constexpr Duration kShareWithin = 1s;
/// How long it waits in all, at most, for workers' files to be removed. The prolog has 9.5 s.
constexpr Duration kWipeWithin = 7200ms;

hook::DiscoveryFile discovery_file_of(const Launcher& launcher) {
  return {launcher.pid(), process_status(launcher.pid()).value_or(ProcessStatus()).start_time,
          launcher.config().cgroups.root()};
}

std::unique_ptr<JobProtection> choose_protection(const Settings& settings, const Launcher& launcher,
                                                 const Sessions& sessions, EventLoop& loop) {
  const std::string& choice = settings.job_protection;
  if (choice == "none") return nullptr;
  try {
    if (choice != "probe")
      return std::make_unique<Resctrl>(Resctrl::Places(), "fallow-" + settings.name, settings.lent,
                                       launcher.pid());
  } catch (const std::exception& failure) {
    if (choice == "resctrl")
      fail(ErrorCode::bad_config,
           R"(job_protection = "resctrl", but {}. Mount resctrl there, or use "auto")",
           failure.what());
    log::debug("resctrl is not used: {}", failure.what());
  }
  if (launcher.config().cgroups.has_freezer() && MemoryProbe::is_supported())
    return std::make_unique<Throttle>(settings, sessions, loop);
  const char* lack = "the probe needs the freezer of the executor's cgroups, and x86-64 or Arm";
  if (choice == "probe")
    fail(ErrorCode::bad_config, R"(job_protection = "probe", but {}. Use "auto")", lack);
  log::warning("workers may slow memory-bound jobs: there is no resctrl, and {}", lack);
  return nullptr;
}

}  // namespace

SlurmReclaimer::SlurmReclaimer(const Settings& settings, EventLoop& loop, Launcher& launcher,
                               WarmPool& warm_pool, CodeCache& cache, NodeAllocator& allocator,
                               const Sessions& sessions, Report report,
                               std::function<void(const Grant&)> report_grant)
    : settings_(settings),
      loop_(loop),
      launcher_(launcher),
      warm_pool_(warm_pool),
      cache_(cache),
      allocator_(allocator),
      sessions_(sessions),
      report_(std::move(report)),
      report_grant_(std::move(report_grant)),
      occupancy_(settings.lent),
      protection_(choose_protection(settings, launcher, sessions, loop)),
      hook_server_(settings.hook_folder, settings.name, discovery_file_of(launcher), loop,
                   [this](const hook::Call& call, PacketSocket socket) {
                     std::visit([&](const auto& what) { on_call(what, std::move(socket)); }, call);
                     review();
                   }),
      plugin_(settings.hook_folder, loop, [this] {
        occupancy_.on_plugin(plugin_.state());
        review();
      }) {
  occupancy_.on_plugin(plugin_.state());
  review();
}

void SlurmReclaimer::complete(v1::NodeReport::Registration& registration) const {
  *registration.mutable_lendable() = rpc::to_wire(allocator_.lendable());
  registration.set_last_hook_event(occupancy_.last_event());
}

void SlurmReclaimer::on_order(const v1::NodeOrder& order) {
  if (!order.has_view() && !order.has_job()) return;
  poll_hooks();  // Or the view might seem to have a job whose prolog never came.
  if (order.has_view()) occupancy_.on_view(rpc::from_wire(order.view()));
  if (order.has_job()) occupancy_.on_share(rpc::from_wire(order.job()));
  review();
}

void SlurmReclaimer::on_manager_lost() {
  occupancy_.on_manager_lost();
  for (const PendingProlog& starting : pending_prologs_) occupancy_.on_no_share(starting.job);
  review();
}

bool SlurmReclaimer::report_event(node::JobId starting_job) {
  v1::NodeReport report;
  report.mutable_hook()->set_number(occupancy_.last_event());
  report.mutable_hook()->set_starting_job(starting_job);
  return report_(std::move(report));
}

void SlurmReclaimer::on_call(const hook::Prolog& prolog, PacketSocket socket) {
  const node::JobId job = prolog.job;
  log::debug("job {} is starting", job);
  occupancy_.on_prolog(job);
  // A prolog that has given up on us has let its job start.
  const bool has_given_up = wait_readable(socket.fd(), Clock::now());
  if (!report_event(job) || has_given_up) occupancy_.on_no_share(job);
  add_pending(job, std::move(socket));
}

void SlurmReclaimer::on_call(const hook::Step& step, PacketSocket socket) {
  const node::JobId job = step.job;
  node::JobShare share{.job = job,
                       .user = step.user,
                       .cores = {step.cores.begin(), step.cores.end()},
                       .memory = step.memory};
  if (step.may_have_more && !share.cores.empty()) {
    for (unsigned core = *share.cores.rbegin(); core < settings_.lent.machine_cores; ++core)
      share.cores.insert(core);
  }
  const bool is_first = occupancy_.on_step(share);
  // The job does not wait for the answer.
  report_event(is_first && occupancy_.is_unconfirmed(job) ? job : 0);
  if (is_first) log::debug("job {} is starting", job);
  if (is_first || std::ranges::count(pending_prologs_, job, &PendingProlog::job) > 0)
    return add_pending(job, std::move(socket));
  (void)socket.try_send(wire::encode(hook::Answer(hook::Clear{job})));
}

void SlurmReclaimer::add_pending(node::JobId job, PacketSocket socket) {
  cache_.shrink_idle_to(0);
  if (!sessions_.empty() || launcher_.is_wiping())
    (void)socket.try_send(wire::encode(hook::Answer(hook::Clearing{kWipeWithin})));
  PendingProlog& starting = pending_prologs_.emplace_back(
      PendingProlog{job, std::move(socket), loop_.after(kShareWithin, [=, this] {
                      occupancy_.on_no_share(job);
                      review();
                    })});
  starting.wipe_timeout = loop_.after(kWipeWithin, [this, &starting] {
    starting.awaits_wipes = false;
    launcher_.move_wipes(occupancy_.terms(allocator_.held_cores()).cpus_without_jobs);
    review();
  });
}

void SlurmReclaimer::on_call(const hook::Epilog& epilog, PacketSocket /*socket*/) {
  log::debug("job {} has ended", epilog.job);
  occupancy_.on_epilog(epilog.job);
  report_event(0);
}

void SlurmReclaimer::review() {
  JobOccupancy::Terms terms = occupancy_.terms(allocator_.held_cores());
  if (std::string why = move_stuck(terms.cpus_without_jobs); !why.empty()) {
    terms.lendable.reason = std::move(why);
    terms.lendable.needs_operator = true;
  }
  if (terms.lendable.reason.empty()) terms.lendable.reason = why_held_;
  terms.lendable.job_protection = protection_ ? protection_->method() : "none";
  const node::Lendable before = allocator_.lendable();
  allocator_.set_lendable(terms.lendable);
  // First, or the manager would offer the cores that paused workers get.
  fit_workers(terms.why_reclaimed);
  if (terms.lendable.reason.empty() && !terms.why_no_grants.empty()) {
    terms.lendable.reason = terms.why_no_grants;
    allocator_.set_lendable(terms.lendable);
  }
  if (terms.lendable != before) {
    v1::NodeReport report;
    *report.mutable_lendable() = rpc::to_wire(terms.lendable);
    report_(std::move(report));
  }
  warm_pool_.confine(terms.lendable_cpus);
  shrink_cache();
  job_cores_ = std::move(terms.job_cores);
  protect_jobs();
  release_prologs();
}

void SlurmReclaimer::protect_jobs() {
  if (protection_) protection_->review(job_cores_);
}

void SlurmReclaimer::hold(std::string why) {
  why_held_ = std::move(why);
  review();
}

void SlurmReclaimer::shrink_cache() { cache_.shrink_idle_to(allocator_.idle_memory()); }

std::string SlurmReclaimer::move_stuck(const std::vector<int>& cpus) {
  std::string why;
  for (const auto& [grant, session] : sessions_) {
    for (WorkerProcess* worker : session->workers()) {
      if (worker->is_stuck() || worker->is_frozen()) worker->move_to(cpus);
      if (worker->is_stuck())
        why = fmt::format("worker {} was killed, and will not die", worker->pid());
    }
  }
  return why;
}

void SlurmReclaimer::fit_workers(const std::string& why) {
  for (const auto& [grant, session] : sessions_) {
    // It may have been given longer than a job should wait.
    for (const unsigned worker : session->leaving()) {
      if (!pending_prologs_.empty()) session->reclaim(worker, "", settings_.grace);
    }
  }
  executor::fit_workers(allocator_, sessions_, why, settings_.grace, report_grant_);
}

bool SlurmReclaimer::is_clear() const {
  return std::ranges::all_of(sessions_, [](const auto& entry) {
    const GrantSession& session = *entry.second;
    return session.leaving().size() <= session.stuck_workers().size() && session.freezing().empty();
  });
}

void SlurmReclaimer::release_prologs() {
  // A session that is ending still has its code, and its lease's files.
  const bool is_tidying =
      launcher_.is_wiping() || std::ranges::any_of(sessions_, [](const auto& entry) {
        return entry.second->is_about_to_end();
      });
  std::erase_if(pending_prologs_, [&](PendingProlog& starting) {
    // With no worker the job need not wait: nothing is admitted until its cores are known.
    const bool awaits_share = occupancy_.awaits(starting.job);
    const bool may_start = (allocator_.holds_nothing() || (!awaits_share && is_clear())) &&
                           !(is_tidying && starting.awaits_wipes);
    if (starting.hook.fd() >= 0 && may_start) {
      (void)starting.hook.try_send(wire::encode(hook::Answer(hook::Clear{starting.job})));
      starting.hook = {};
    }
    return starting.hook.fd() < 0 && !awaits_share;
  });
}

}  // namespace fallow::executor
