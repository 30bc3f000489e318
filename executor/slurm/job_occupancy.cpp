#include "executor/slurm/job_occupancy.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/affinity.hpp"

namespace fallow::executor {

using node::JobId;
using node::JobShare;

void JobOccupancy::on_prolog(JobId job) {
  claims_[job] = {++last_event_};
  ended_.erase(job);  // It may have been requeued.
  announced_.insert(job);
  steps_.erase(job);
  missed_prolog_.reset();
  has_heard_prolog_ = true;
}

bool JobOccupancy::on_step(const JobShare& share) {
  Claim& claim = claims_[share.job];
  claim.event = ++last_event_;
  if (claim.share && claim.share->cores.empty()) claim.share.reset();
  ended_.erase(share.job);
  announced_.insert(share.job);
  return std::exchange(steps_[share.job], share) != share;
}

void JobOccupancy::on_plugin(PluginState state) {
  plugin_ = state;
  if (state == PluginState::loaded) missed_prolog_.reset();
}

void JobOccupancy::on_epilog(JobId job) {
  claims_.erase(job);
  steps_.erase(job);
  ended_[job] = ++last_event_;
}

void JobOccupancy::on_share(const JobShare& share) {
  // The plugin knows better than a manager that Slurm has not answered.
  if (share.cores.empty() && steps_.contains(share.job)) return;
  if (const auto claim = claims_.find(share.job); claim != claims_.end())
    claim->second.share = share;
}

void JobOccupancy::on_no_share(JobId job) {
  if (!awaits(job)) return;
  on_share(
      {.job = job, .closes = fmt::format("job {} is starting, on cores that are not known", job)});
}

bool JobOccupancy::awaits(JobId job) const {
  return claims_.contains(job) && !claims_.at(job).share && !steps_.contains(job);
}

bool JobOccupancy::is_unconfirmed(JobId job) const {
  return steps_.contains(job) && claims_.contains(job) && !claims_.at(job).share &&
         (!view_ || std::ranges::count(view_->jobs, job, &JobShare::job) == 0);
}

void JobOccupancy::on_view(node::NodeView view) {
  std::map<JobId, JobShare::Phase> listed;
  for (const JobShare& share : view.jobs) listed[share.job] = share.phase;
  std::erase_if(claims_, [&](const auto& claim) { return claim.second.event <= view.covers; });
  std::erase_if(ended_, [&](const auto& ended) {
    const auto found = listed.find(ended.first);
    return ended.second <= view.covers &&
           (found == listed.end() || found->second != JobShare::Phase::completing);
  });
  std::erase_if(announced_,
                [&](JobId job) { return !listed.contains(job) && !claims_.contains(job); });
  std::erase_if(steps_, [&](const auto& step) { return !announced_.contains(step.first); });
  // The first view's jobs may be older than we are, and any job may be one that was unknown.
  const bool may_be_old =
      !view_ || std::ranges::count(view_->jobs, node::kUnknownJob, &JobShare::job) > 0;
  for (const auto& [job, phase] : listed) {
    // The plugin hears of a job only when it has a step here.
    if (may_be_old || job == node::kUnknownJob || plugin_ == PluginState::loaded)
      announced_.insert(job);
    if (phase == JobShare::Phase::running && announced_.insert(job).second) missed_prolog_ = job;
  }
  view_ = std::move(view);
  is_fresh_ = true;
}

std::vector<JobShare> JobOccupancy::known_shares() const {
  std::map<JobId, JobShare> shares;
  std::vector<JobShare> list;
  for (const JobShare& share : view_->jobs) {
    if (share.job == node::kUnknownJob) {
      list.push_back(share);
    } else if (!ended_.contains(share.job)) {
      shares[share.job] = share;
    }
  }
  for (const auto& [job, claim] : claims_) {
    if (!claim.share) continue;
    // The view may have the job's earlier run, or this one.
    const std::set<unsigned> listed = shares[job].cores;
    shares[job] = *claim.share;
    shares[job].cores.insert(listed.begin(), listed.end());
  }
  for (const auto& [job, step] : steps_) {
    if (!claims_.contains(job)) continue;
    JobShare& share = shares.try_emplace(job, step).first->second;
    share.cores.insert(step.cores.begin(), step.cores.end());
    share.memory = std::max(share.memory, step.memory);
    // As the manager assumes where Slurm does not allocate memory.
    if (share.memory == 0)
      share.memory = view_->memory / std::max(view_->cores, 1U) * share.cores.size();
  }
  for (auto& [job, share] : shares) list.push_back(std::move(share));
  return list;
}

std::string JobOccupancy::why_jobs_go_unnoticed() const {
  if (plugin_ == PluginState::missing && (view_->needs_plugin || !has_heard_prolog_))
    return "no slurmd is running here with a working Fallow plugin. Run `fallow doctor` on it";
  if (plugin_ == PluginState::unused && view_->needs_plugin)
    return "slurmd has not loaded Fallow's plugin, and slurm.conf has no Prolog. Install either";
  if (!missed_prolog_) return "";
  return fmt::format(
      "job {} started without Fallow's prolog, which is not installed here, or has another "
      "--folder",
      *missed_prolog_);
}

std::string JobOccupancy::why_closed(const std::vector<JobShare>& shares) const {
  if (!view_->closed.empty()) return view_->closed;
  if (std::string why = why_jobs_go_unnoticed(); !why.empty()) return why;
  for (const JobShare& share : shares) {
    if (!share.closes.empty()) return share.closes;
    if (view_->one_user && share.user != shares.front().user)
      return "the site allows a node one user, and its jobs are of several";
  }
  if (shares.empty() && claims_.empty()) return "";
  if (view_->only_when_idle) return "it has a job, and the site lends only idle nodes";
  // With other counts, how Slurm binds a job depends on its plugins and its release.
  const unsigned cpus = view_->cores * view_->threads;
  if (view_->cores == lent_.machine_cores && cpus == lent_.machine_cpus) return "";
  return fmt::format(
      "Slurm counts {} cores with {} threads in all and the machine has {} with {}, so its job's "
      "cannot be told from the rest",
      view_->cores, cpus, lent_.machine_cores, lent_.machine_cpus);
}

/// Why nothing new is admitted, though the workers may stay.
std::string JobOccupancy::why_lending_suspended(const std::vector<JobShare>& shares) const {
  if (!is_fresh_) return "the manager has yet to ask Slurm about it";
  for (const auto& [job, claim] : claims_) {
    if (awaits(job)) return fmt::format("job {} is starting", job);
  }
  for (const JobShare& share : shares) {
    if (share.cores.empty()) return fmt::format("job {} is ending", share.job);
  }
  return "";
}

void JobOccupancy::choose_reserve(const std::set<unsigned>& free,
                                  const std::set<unsigned>& leased) {
  std::erase_if(reserve_, [&](unsigned core) { return !free.contains(core); });
  while (reserve_.size() > view_->reserve_cores) reserve_.erase(reserve_.begin());
  for (const bool is_leased : {false, true}) {
    for (const unsigned core : free) {
      if (reserve_.size() < view_->reserve_cores && leased.contains(core) == is_leased)
        reserve_.insert(core);
    }
  }
}

JobOccupancy::Terms JobOccupancy::terms(const std::set<unsigned>& leased) {
  const auto count = static_cast<unsigned>(lent_.cores.size());
  Terms terms{{.cores = count, .memory = lent_.memory}};
  node::Lendable& lendable = terms.lendable;
  for (unsigned core = 0; core < count; ++core) lendable.withheld.insert(core);
  if (!view_) {
    lendable.reason = why_lending_suspended({});
    return terms;
  }

  const std::vector<JobShare> shares = known_shares();
  std::set<unsigned> of_jobs;
  for (const JobShare& share : shares) {
    of_jobs.insert(share.cores.begin(), share.cores.end());
    lendable.job_memory += share.memory;
  }
  lendable.job_cores = static_cast<unsigned>(of_jobs.size());
  std::set<unsigned> free;
  unsigned usable = 0;
  for (unsigned core = 0; core < count; ++core) {
    const unsigned place = lent_.cores[core].place;
    if (place >= view_->cores || view_->system_cores.contains(place)) continue;
    ++usable;
    (of_jobs.contains(place) ? terms.job_cores : free).insert(core);
  }
  terms.cpus_without_jobs = lent_.cpus_of(free);
  lendable.cores = usable - std::min(usable, view_->reserve_cores);
  lendable.memory = std::min(lent_.memory, view_->memory);

  lendable.reason = terms.why_reclaimed = why_closed(shares);
  lendable.needs_operator = view_->closed.empty() && !why_jobs_go_unnoticed().empty();
  if (!lendable.reason.empty()) return terms;
  lendable.reason = why_lending_suspended(shares);
  for (const auto& [job, claim] : claims_) {
    if (is_unconfirmed(job)) terms.why_no_grants = fmt::format("job {} is starting", job);
  }
  terms.why_reclaimed = "a Slurm job needs the cores or the memory";
  lendable.one_user = view_->one_user;
  if (lendable.one_user && !shares.empty()) lendable.owner = shares.front().user;
  lendable.lendable_memory =
      std::min(lendable.memory, view_->memory - std::min(view_->memory, lendable.job_memory));
  if (view_->only_idle_domains) {
    const std::set<unsigned> busy = lent_.domains_of(of_jobs);
    std::erase_if(free, [&](unsigned core) { return busy.contains(lent_.cores[core].domain); });
  }
  choose_reserve(free, leased);
  for (const unsigned core : reserve_) free.erase(core);
  for (const unsigned core : free) lendable.withheld.erase(core);
  terms.lendable_cpus = lent_.cpus_of(free);
  lendable.cpus = format_cpus(terms.lendable_cpus);
  return terms;
}

}  // namespace fallow::executor
