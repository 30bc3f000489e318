#pragma once

#include "common/base/thread_pool.hpp"
#include "executor/contention/duty_cycle.hpp"
#include "executor/contention/job_protection.hpp"
#include "executor/contention/memory_probe.hpp"
#include "executor/contention/working_sets.hpp"
#include "executor/grant/grant_session.hpp"

namespace fallow::executor {

/// Freezes memory-bound workers for part of each round, if they slow a probe on a job's core. There
/// are rounds only while the node has both jobs and workers.
class Throttle final : public JobProtection {
 public:
  Throttle(const Settings& settings, const Sessions& sessions, EventLoop& loop)
      : lent_(settings.lent),
        slowdown_allowed_(1 + settings.job_slowdown_percent / 100.0),
        sessions_(sessions),
        loop_(loop),
        pool_("contention", loop, 1) {}

  [[nodiscard]] const char* method() const override { return "probe"; }
  void review(const std::set<unsigned>& job_cores) override;

 private:
  /// A running worker on a NUMA node that has a job.
  struct Neighbour {
    GrantSession* session;
    unsigned index;
    WorkerProcess* process;
    unsigned domain;
    std::vector<int> cpus;
  };
  struct WorkingSet {
    Time next_look{};
    bool is_memory_bound = false;
  };
  /// What a round has found on one NUMA node.
  struct Pair {
    int cpu = 0;  ///< A busy job's.
    Duration running{};
    Duration frozen{};
  };
  /// The pool's thread has this while it works, and the loop's in between.
  struct Instruments {
    CpuActivity activity;
    std::set<int> job_cpus;
    std::set<int> busy_cpus;
    WorkingSetSample sample;
    std::map<unsigned, MemoryProbe> probes;
    std::map<unsigned, Pair> pairs;

    void probe(Duration Pair::* result);
  };

  [[nodiscard]] std::vector<Neighbour> neighbours() const;
  /// Those that are memory-bound, and beside a busy job.
  [[nodiscard]] std::vector<Neighbour> suspects() const;
  void measure(Task work, void (Throttle::*next)());
  void at(Time when, void (Throttle::*next)());

  // A round's steps, in order.
  void begin_round();
  void await_window();
  void probe_running();
  void hold();
  void probe_frozen();
  void throttle();
  void end_round();

  const node::Topology& lent_;
  double slowdown_allowed_;
  const Sessions& sessions_;
  EventLoop& loop_;
  std::set<unsigned> job_cores_;
  std::map<std::uint64_t, WorkingSet> working_sets_;  ///< By process.
  std::map<unsigned, DutyCycle> duty_cycles_;         ///< By NUMA node.
  bool is_in_a_round_ = false;
  Time held_at_;
  Time thawed_at_;
  Subscription next_step_;
  Instruments instruments_;
  /// The pool's outcomes may come after we have gone.
  std::shared_ptr<bool> lifetime_ = std::make_shared<bool>();
  ThreadPool pool_;  ///< Last, since its thread uses the instruments.
};

}  // namespace fallow::executor
