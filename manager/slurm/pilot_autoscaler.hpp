#pragma once

#include "manager/scheduler/scheduler.hpp"
#include "manager/slurm/records.hpp"

namespace fallow::manager::slurm {

/// config/manager.toml describes each.
struct PilotLimits {
  PilotCapacity most{4, 4, 4 * kGiB};
  Duration time_limit = 1h;
  Duration idle = 2min;
  Duration drain_before = 2min;
};

/// Decides when to submit pilot jobs and when to let them go. Events and a clock go in, decisions
/// come out. Not thread-safe.
class PilotAutoscaler {
 public:
  explicit PilotAutoscaler(const PilotLimits& limits) : limits_(limits) {}

  // One of these answers `Moves::submit`.
  void on_submitted(JobId job, Time now);
  void on_submit_failed(const std::string& why, Time now);
  /// Holds the next submission back, for longer each time.
  void on_failure(const std::string& why, Time now);

  struct Listed {
    bool is_pending = false;
    std::string reason{};
    std::optional<Time> ends{};
  };
  /// All that Slurm had of ours when it was `asked`. Returns the jobs that ended before they lent.
  std::vector<JobId> on_queue(const std::map<JobId, Listed>& queue, Time asked, Time now);
  void on_registered(JobId job, Time now);
  void on_left(JobId job, Time now);

  struct Moves {
    bool submit = false;
    /// Their nodes must take nothing new, and give their workers back within the time.
    std::map<JobId, Duration> retire{};
    /// Likewise, but they have no workers.
    std::vector<JobId> cancel{};
  };
  /// `busy` are those that have workers.
  Moves review(const std::vector<Demand>& demand, const std::set<JobId>& busy, Time now);

  [[nodiscard]] bool is_empty() const { return pilots_.empty(); }
  /// What to tell a user who waits.
  [[nodiscard]] std::string note() const;

 private:
  enum class Stage { coming, lending, away, retiring, unwanted, cancelled };
  struct Pilot {
    Time known_since;
    Time wanted_until;  ///< The last time at which it was busy, or waited for.
    Stage stage = Stage::coming;
    Listed listed{};
  };

  [[nodiscard]] std::string size_hint() const;
  [[nodiscard]] unsigned pilots_for(const std::vector<Demand>& demand) const;
  void review(JobId job, Pilot& pilot, bool is_busy, Time now, Moves& moves) const;

  PilotLimits limits_;
  std::map<JobId, Pilot> pilots_;
  bool is_submitting_ = false;
  unsigned failures_ = 0;  ///< In a row.
  std::string last_failure_;
  Time next_try_;
};

}  // namespace fallow::manager::slurm
