#include "manager/slurm/pilot_autoscaler.hpp"

#include <cmath>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::manager::slurm {
namespace {

constexpr Duration kFirstPause = 2s;
constexpr Duration kLongestPause = 5min;
/// A lost connection does not cost a pilot its place, or its running calls.
constexpr Duration kMayStayAway = 1min;

}  // namespace

void PilotAutoscaler::on_submitted(JobId job, Time now) {
  is_submitting_ = false;
  pilots_.try_emplace(job, Pilot{now, now});
}

void PilotAutoscaler::on_submit_failed(const std::string& why, Time now) {
  is_submitting_ = false;
  on_failure(why + size_hint(), now);
}

std::string PilotAutoscaler::size_hint() const {
  return fmt::format(". Each pilot asks for {} and {} for {}: see `fallow pilot --help`",
                     counted(limits_.most.cores, "core"), format_bytes(limits_.most.memory),
                     format_duration(limits_.time_limit));
}

void PilotAutoscaler::on_failure(const std::string& why, Time now) {
  last_failure_ = why;
  // Pilots that were submitted together fail together.
  if (now >= next_try_)
    next_try_ = now + std::min(kFirstPause * (1 << std::min(failures_++, 10U)), kLongestPause);
}

std::vector<JobId> PilotAutoscaler::on_queue(const std::map<JobId, Listed>& queue, Time asked,
                                             Time now) {
  std::vector<JobId> failed_to_start;
  std::erase_if(pilots_, [&](const auto& entry) {
    if (queue.contains(entry.first) || entry.second.known_since > asked) return false;
    if (entry.second.stage == Stage::coming) failed_to_start.push_back(entry.first);
    return true;
  });
  for (const auto& [job, listed] : queue) {
    // An sbatch that seemed to fail may have got through.
    Pilot& pilot = pilots_.try_emplace(job, Pilot{now, now}).first->second;
    pilot.listed = listed;
    if (pilot.stage == Stage::cancelled) pilot.stage = Stage::unwanted;  // So may an scancel fail.
  }
  return failed_to_start;
}

void PilotAutoscaler::on_registered(JobId job, Time now) {
  Pilot& pilot = pilots_.try_emplace(job, Pilot{now, now}).first->second;
  pilot.stage =
      pilot.stage == Stage::coming || pilot.stage == Stage::away ? Stage::lending : Stage::unwanted;
  pilot.wanted_until = now;
  failures_ = 0;
  last_failure_.clear();
  next_try_ = {};
}

void PilotAutoscaler::on_left(JobId job, Time now) {
  const auto found = pilots_.find(job);
  if (found == pilots_.end() || found->second.stage >= Stage::unwanted) return;
  found->second.stage = Stage::away;
  found->second.wanted_until = now;
}

unsigned PilotAutoscaler::pilots_for(const std::vector<Demand>& demand) const {
  double pilots = 0;
  for (const auto& [spec, workers] : demand)
    pilots += static_cast<double>(workers) /
              std::max(workers_on(limits_.most.cores, limits_.most.memory, spec), 1U);
  return static_cast<unsigned>(std::ceil(std::min<double>(pilots, limits_.most.nodes) - 1e-9));
}

void PilotAutoscaler::review(JobId job, Pilot& pilot, bool is_busy, Time now, Moves& moves) const {
  if (is_busy) pilot.wanted_until = now;
  const Duration left = pilot.listed.ends ? *pilot.listed.ends - now : kForever;
  if (pilot.stage == Stage::lending &&
      left <= std::min(limits_.drain_before, limits_.time_limit / 2)) {
    pilot.stage = Stage::retiring;
    moves.retire[job] = left;
  }
  const bool is_done =
      pilot.stage == Stage::retiring ||
      now - pilot.wanted_until >= (pilot.stage == Stage::away ? kMayStayAway : limits_.idle);
  if (pilot.stage == Stage::unwanted || (pilot.stage != Stage::cancelled && !is_busy && is_done)) {
    pilot.stage = Stage::cancelled;
    moves.cancel.push_back(job);
  }
}

PilotAutoscaler::Moves PilotAutoscaler::review(const std::vector<Demand>& demand,
                                               const std::set<JobId>& busy, Time now) {
  Moves moves;
  unsigned missing = pilots_for(demand);
  for (auto& [job, pilot] : pilots_) {
    // A request for more than one pilot needs the first to stay until the last has come.
    if (pilot.stage == Stage::lending && !demand.empty()) pilot.wanted_until = now;
    if (pilot.stage == Stage::coming && missing > 0) {
      pilot.wanted_until = now;
      --missing;
    }
    review(job, pilot, busy.contains(job), now, moves);
  }
  moves.submit =
      missing > 0 && !is_submitting_ && pilots_.size() < limits_.most.nodes && now >= next_try_;
  is_submitting_ = is_submitting_ || moves.submit;
  return moves;
}

std::string PilotAutoscaler::note() const {
  std::vector<std::string> parts;
  for (const auto& [job, pilot] : pilots_) {
    if (pilot.stage != Stage::coming) continue;
    const bool has_reason = pilot.listed.is_pending && pilot.listed.reason != "None";
    parts = {
        fmt::format("pilot job {} {}", job,
                    has_reason ? "is queued (" + pilot.listed.reason + ")" : "has been submitted")};
    // Waiting will not fix these.
    for (const char* word :
         {"PartitionConfig", "PartitionTimeLimit", "BadConstraints", "PerJob", "PerNode"}) {
      if (pilot.listed.reason.find(word) != std::string::npos) parts.back() += size_hint();
    }
    break;
  }
  if (parts.empty() && pilots_.size() >= limits_.most.nodes)
    parts = {"the limit of " + counted(limits_.most.nodes, "pilot") + " is reached"};
  if (!last_failure_.empty()) parts.push_back(last_failure_);
  return join(parts, "; ");
}

}  // namespace fallow::manager::slurm
