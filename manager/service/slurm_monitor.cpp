#include "manager/service/slurm_monitor.hpp"

#include "common/base/datetime.hpp"
#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/node/slurm_commands.hpp"
#include "common/rpc/slurm_messages.hpp"

namespace fallow::manager {
namespace {

constexpr std::size_t kMostInquiries = 8;
/// A job's prologs run at about the same time on all of its nodes.
constexpr Duration kInquiryLasts = 5s;
/// By then the prolog has given up.
constexpr Duration kInquiryStaleAfter = 1s;
constexpr Duration kLongestRest = 1min;

}  // namespace

using node::JobId;

SlurmMonitor::SlurmMonitor(const SlurmSettings& settings, EventLoop& loop, Scheduler& scheduler,
                           Messenger& messenger)
    : settings_(settings),
      loop_(loop),
      scheduler_(scheduler),
      messenger_(messenger),
      controller_(settings.bin_folder, settings.timeout),
      authorizer_(settings, controller_, loop),
      polls_("fallow-slurm", loop, 1),
      job_queries_("fallow-slurm", loop, kMostInquiries) {
  scheduler_.on_hold(Hold::of_slurm, "the manager has yet to hear from Slurm", Clock::now());
  log_timer_ = loop_.after(1h, [this] { log_harvest(); });
  poll();
}

// The whole cluster.

void SlurmMonitor::poll_at(Time when) {
  if (is_polling_ || when >= next_poll_) return;
  next_poll_ = when;
  poll_timer_ = loop_.at(when, [this] { poll(); });
}

void SlurmMonitor::poll() {
  const Time began = Clock::now();
  is_polling_ = true;
  next_poll_ = Time::max();
  for (auto& [node, follower] : followers_) follower.covered = follower.last_event;
  std::optional<slurm::Setup> setup;
  if (problem_.empty() && cluster_state_.snapshot && began - setup_read_ < settings_.accounts_every)
    setup = cluster_state_.snapshot->setup;
  if (!setup) setup_read_ = began;

  const auto ask = [this, setup, rules = settings_.rules,
                    next_within = settings_.poll_every + 4 * last_poll_took_] {
    ClusterState cluster_state{std::make_shared<slurm::Snapshot>(
                                   controller_.snapshot(setup ? *setup : controller_.setup())),
                               {}};
    const std::int64_t now = unix_milliseconds() / 1000;
    cluster_state.nodes =
        slurm::cluster_state(*cluster_state.snapshot, rules, now, now + next_within / 1s + 1);
    return cluster_state;
  };
  polls_.run(ask, [=, this](ErrorOr<ClusterState> outcome) {
    is_polling_ = false;
    // However slow the controller is, it is left alone for most of the time.
    const Time now = Clock::now();
    last_poll_took_ = now - began;
    rest_until_ = now + std::min<Duration>(3 * last_poll_took_, kLongestRest);
    if (const auto* error = std::get_if<Error>(&outcome)) {
      hold(fmt::format("the manager cannot ask Slurm ({})", error->what()));
      return poll_at(now + settings_.poll_every);
    }
    on_cluster_state(std::get<ClusterState>(std::move(outcome)));
    const bool has_newcomer =
        std::ranges::any_of(followers_, [](const auto& entry) { return !entry.second.told; });
    poll_at(has_newcomer ? rest_until_ : std::max(began + settings_.poll_every, rest_until_));
  });
}

void SlurmMonitor::on_cluster_state(ClusterState cluster_state) {
  const bool has_warned =
      cluster_state_.snapshot && cluster_state_.snapshot->setup.may_skip_prologs;
  if (cluster_state.snapshot->setup.may_skip_prologs && !has_warned)
    log::warning("{}. {}", node::kWhyPrologsAreSkipped, node::kHowToKeepPrologs);
  cluster_state_ = std::move(cluster_state);
  for (auto& [node, follower] : followers_) {
    scheduler_.on_slurm_plans(node, plans_of(node));
    if (!follower.covered) continue;
    const auto facts = cluster_state_.nodes.find(node);
    node::NodeView view =
        facts != cluster_state_.nodes.end()
            ? facts->second.view
            : node::NodeView{
                  .closed =
                      "Slurm has no node of this name. Set the executor's `name` to its NodeName"};
    const bool is_new = !follower.told;
    view.covers = *follower.covered;
    if (std::exchange(follower.told, view) == view) continue;
    if (facts == cluster_state_.nodes.end() && is_new)
      log::warning({.node = node}, "node {} lends nothing: {}", node, view.closed);
    messenger_.order(node,
                     [&](v1::NodeOrder& order) { *order.mutable_view() = rpc::to_wire(view); });
  }
  hold(slurm::why_unfit(*cluster_state_.snapshot, settings_.rules));
  authorizer_.on_snapshot(cluster_state_.snapshot);
}

void SlurmMonitor::hold(const std::string& problem) {
  if (std::exchange(problem_, problem) != problem) {
    log::write(problem.empty() ? log::Level::info : log::Level::warning, {},
               problem.empty() ? "lending again" : "lending nothing new, as " + problem);
  }
  authorizer_.on_problem(problem);
  messenger_.carry_out(scheduler_.on_hold(Hold::of_slurm, problem, Clock::now()));
}

// Nodes.

SlurmPlans SlurmMonitor::plans_of(const std::string& node) const {
  const auto found = cluster_state_.nodes.find(node);
  if (found == cluster_state_.nodes.end()) return {};
  const slurm::NodeFacts& facts = found->second;
  return {facts.partitions, facts.planned == 0 ? Time::max() : time_at(facts.planned)};
}

void SlurmMonitor::on_registered(const std::string& node, std::uint64_t last_hook_event) {
  followers_[node] = {last_hook_event};
  on_lendable(node);
  if (problem_.empty()) poll_at(rest_until_);
}

void SlurmMonitor::on_left(const std::string& node) {
  followers_.erase(node);
  meters_[node] = meters_[node].at(Clock::now());
  meters_[node].now = {};
}

void SlurmMonitor::check_extension(UserId user, const std::string& lease) {
  for (const LeaseSummary& summary : scheduler_.leases(user)) {
    if (summary.name.id != lease) continue;
    const Partitions allowed = authorizer_.renew(summary.name);
    for (const std::string& node : summary.nodes) {
      if (allows(allowed, plans_of(node).partitions)) continue;
      fail(ErrorCode::forbidden, "Slurm's rules no longer allow you {}. Take a new lease", node);
    }
  }
}

void SlurmMonitor::on_hook(const std::string& node, const v1::HookEvent& event) {
  followers_.at(node).last_event = event.number();
  if (event.starting_job() == 0) return;
  // No job waits for a node that has no worker, and the next poll will do for it.
  const NodeResources& resources = scheduler_.inventory().nodes().at(node);
  const bool can_wait = inquiries_under_way_ >= kMostInquiries / 2 || !resources.drained.empty() ||
                        !scheduler_.hold().empty();
  if (resources.is_leased() || !can_wait) inquire(node, event.starting_job());
}

void SlurmMonitor::inquire(const std::string& node, JobId job) {
  Inquiry& inquiry = inquiries_[job];
  // A node that asks twice, or that the job did not have, is asking about a requeued job.
  if (inquiry.job && inquiry.job->parts.contains(node)) return tell_share(node, job, inquiry.job);
  inquiry.waiting.push_back(node);
  if (inquiry.waiting.size() > 1) return;
  inquiry.job.reset();
  inquiry.expiry = {};
  ++inquiries_under_way_;
  const auto ask = [=, this, stale = Clock::now() + kInquiryStaleAfter] {
    return Clock::now() < stale ? controller_.job(job) : std::nullopt;
  };
  job_queries_.run(ask, [=, this](ErrorOr<std::optional<slurm::Job>> outcome) {
    --inquiries_under_way_;
    Inquiry& answered = inquiries_.at(job);
    if (auto* found = std::get_if<std::optional<slurm::Job>>(&outcome))
      answered.job = std::move(*found);
    for (const std::string& waiting : std::exchange(answered.waiting, {}))
      tell_share(waiting, job, answered.job);
    answered.expiry = loop_.after(kInquiryLasts, [=, this] { inquiries_.erase(job); });
  });
}

void SlurmMonitor::tell_share(const std::string& node, JobId id, std::optional<slurm::Job>& job) {
  const node::JobShare share =
      job && cluster_state_.nodes.contains(node)
          ? slurm::share_of(*job, node, *cluster_state_.snapshot, settings_.rules)
          : node::JobShare{.job = id,
                           .closes = fmt::format("Slurm does not say which cores job {} has", id)};
  if (job) job->parts.erase(node);
  messenger_.order(node, [&](v1::NodeOrder& order) { *order.mutable_job() = rpc::to_wire(share); });
}

// What could be lent.

SlurmMonitor::Meter SlurmMonitor::Meter::at(Time time) const {
  const double seconds = std::chrono::duration<double>(time - since).count();
  return {now, time, core_seconds + seconds * static_cast<double>(now.cores),
          byte_seconds + seconds * static_cast<double>(now.memory)};
}

void SlurmMonitor::on_lendable(const std::string& node) {
  const NodeResources& resources = scheduler_.inventory().nodes().at(node);
  Meter& meter = meters_[node];
  meter = meter.at(Clock::now());
  meter.now = {resources.cores() - resources.lendable().withheld.size(),
               resources.lendable().lendable_memory};
}

void SlurmMonitor::log_harvest() {
  Meter total;
  for (const auto& [node, meter] : meters_) {
    total.core_seconds += meter.at(Clock::now()).core_seconds;
    total.byte_seconds += meter.at(Clock::now()).byte_seconds;
  }
  log::info("since the start, {:.1f} core-hours and {:.1f} GiB-hours could have been lent",
            total.core_seconds / 3600, total.byte_seconds / 3600 / kGiB);
  log_timer_ = loop_.after(1h, [this] { log_harvest(); });
}

void SlurmMonitor::complete(v1::ListNodesReply& reply) const {
  for (const auto& [name, facts] : cluster_state_.nodes) {
    if (followers_.contains(name) || facts.partitions.empty()) continue;
    auto& node = *reply.add_nodes();
    node.mutable_contact()->set_name(printable(name));
    node.set_cores(facts.view.cores);
    node.set_memory(facts.view.memory);
    node.set_reason(printable("it has no executor" +
                              (facts.view.closed.empty() ? "" : ", and " + facts.view.closed)));
    for (const node::JobShare& share : facts.view.jobs) {
      node.mutable_slurm()->set_job_cores(node.slurm().job_cores() +
                                          static_cast<unsigned>(share.cores.size()));
      node.mutable_slurm()->set_job_memory(node.slurm().job_memory() + share.memory);
    }
  }
  for (auto& node : *reply.mutable_nodes()) {
    const std::string& name = node.contact().name();
    auto& part = *node.mutable_slurm();
    if (const auto facts = cluster_state_.nodes.find(name); facts != cluster_state_.nodes.end()) {
      for (const std::string& partition : facts->second.partitions)
        part.add_partitions(printable(partition));
      part.set_planned_unix(facts->second.planned);
    }
    const Meter meter = meters_.contains(name) ? meters_.at(name).at(Clock::now()) : Meter();
    part.set_lendable_cores(static_cast<unsigned>(meter.now.cores));
    part.set_lendable_memory(meter.now.memory);
    part.set_lendable_core_seconds(meter.core_seconds);
    part.set_lendable_byte_seconds(meter.byte_seconds);
    if (!followers_.contains(name)) continue;
    const node::Lendable& lendable = scheduler_.inventory().nodes().at(name).lendable();
    part.set_job_cores(lendable.job_cores);
    part.set_job_memory(lendable.job_memory);
    part.set_lendable_cpus(lendable.cpus);
    part.set_job_protection(settings_.rules.job_protection(lendable.job_protection));
    if (!settings_.rules.observe_only) continue;
    node.set_idle_cores(0);
    node.set_idle_memory(0);
    if (node.reason().empty()) {
      node.set_reason(fmt::format("the site only observes; it would lend {} and {}",
                                  counted(meter.now.cores, "core"),
                                  format_bytes(meter.now.memory)));
    }
  }
}

}  // namespace fallow::manager
