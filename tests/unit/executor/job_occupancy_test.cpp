#include "executor/slurm/job_occupancy.hpp"

#include <deque>
#include <functional>
#include <random>

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using executor::JobOccupancy;
using node::JobShare;

constexpr unsigned kNodeCores = 4;

/// An executor that has the cores from `first` on. Each core's CPU is ten more than its place.
JobOccupancy occupancy_from(unsigned first = 0) {
  node::Topology lent{.memory = 8 * kGiB, .machine_cores = kNodeCores, .machine_cpus = kNodeCores};
  for (unsigned place = first; place < kNodeCores; ++place)
    lent.cores.push_back({{10 + static_cast<int>(place)}, 0, place});
  return JobOccupancy(lent);
}

node::NodeView view_with(std::vector<JobShare> jobs, std::uint64_t covers = 0) {
  return {.covers = covers, .cores = kNodeCores, .memory = 4 * kGiB, .jobs = std::move(jobs)};
}

TEST(JobOccupancy, SlurmsNumbersAreTheMachinesWhateverPartTheExecutorHas) {
  JobOccupancy occupancy = occupancy_from(1);
  EXPECT_NE(occupancy.terms({}).lendable.reason, "");
  node::NodeView view = view_with({{.job = 1, .cores = {0, 2}, .memory = kGiB}});
  view.system_cores = {3};
  occupancy.on_view(view);
  EXPECT_THAT(occupancy.terms({}).lendable_cpus, ElementsAre(11));
  EXPECT_EQ(occupancy.terms({}).lendable.lendable_memory, 3 * kGiB);
  view.threads = 2;
  occupancy.on_view(view);
  EXPECT_THAT(occupancy.terms({}).lendable.reason, HasSubstr("with 8 threads"));
  view.cores = 8;
  occupancy.on_view(view);
  EXPECT_THAT(occupancy.terms({}).lendable.reason, HasSubstr("Slurm counts 8 cores"));
  EXPECT_TRUE(occupancy.terms({}).lendable_cpus.empty());
}

TEST(JobOccupancy, AJobClosesItsNumaNodeEvenFromACoreThatTheExecutorLacks) {
  JobOccupancy occupancy({.cores = {{{11}, 0, 1}, {{12}, 1, 2}, {{13}, 1, 3}},
                          .memory = kGiB,
                          .machine_cores = kNodeCores,
                          .machine_cpus = kNodeCores,
                          .machine_domains = {0, 0, 1, 1}});
  node::NodeView view = view_with({{.job = 1, .cores = {0}}});
  view.only_idle_domains = true;
  occupancy.on_view(view);
  EXPECT_THAT(occupancy.terms({}).lendable_cpus, ElementsAre(12, 13));
  view.jobs = {{.job = 1, .cores = {3}}};
  occupancy.on_view(view);
  EXPECT_THAT(occupancy.terms({}).lendable_cpus, ElementsAre(11));
}

TEST(JobOccupancy, TheReserveMovesToAnIdleCoreBeforeALeasedOne) {
  JobOccupancy occupancy = occupancy_from();
  node::NodeView view = view_with({});
  view.reserve_cores = 1;
  occupancy.on_view(view);
  EXPECT_THAT(occupancy.terms({}).lendable.withheld, ElementsAre(0));
  view.jobs = {{.job = 1, .cores = {0}}};
  occupancy.on_view(view);
  EXPECT_THAT(occupancy.terms({1, 3}).lendable.withheld, ElementsAre(0, 2));
}

TEST(JobOccupancy, AStepTakesOnlyItsJobsShareAndNothingNewIsGrantedUntilSlurmHasSpoken) {
  JobOccupancy occupancy = occupancy_from();
  occupancy.on_view(view_with({}));
  const JobShare step{.job = 1, .cores = {1}};
  EXPECT_TRUE(occupancy.on_step(step));
  EXPECT_FALSE(occupancy.on_step(step));
  occupancy.on_no_share(1);
  occupancy.on_share({.job = 1, .closes = "Slurm does not say"});
  EXPECT_THAT(occupancy.terms({}).lendable.withheld, ElementsAre(1));
  EXPECT_EQ(occupancy.terms({}).lendable.lendable_memory, 3 * kGiB);
  EXPECT_EQ(occupancy.terms({}).lendable.reason, "");
  EXPECT_NE(occupancy.terms({}).why_no_grants, "");

  occupancy.on_view(view_with({{.job = 1, .cores = {1}, .closes = "opted out"}}, 2));
  EXPECT_FALSE(occupancy.on_step(step));
  EXPECT_EQ(occupancy.terms({}).lendable.reason, "opted out");
  occupancy.on_epilog(1);
  EXPECT_TRUE(occupancy.on_step(step));
}

/// One node under Slurm. The manager's questions and answers take any time, but keep their order.
class SlurmWorld {
 public:
  explicit SlurmWorld(std::uint64_t seed) : random_(seed) {}

  void step() {
    const node::JobId id = 1 + pick(4);  // So that ids come again, as a requeued job's does.
    switch (pick(9)) {
      case 0: return start(id);
      case 1: return end(id);
      case 2: return poll();
      case 3: return run_next(asked_);
      case 4: return occupancy_.on_no_share(id);
      case 5: heard_ = occupancy_.last_event(); return;
      case 6: return launch_step(id);
      default: return run_next(answers_);
    }
  }

  void settle() {
    for (int round = 0; round < 2; ++round) {
      heard_ = occupancy_.last_event();
      poll();
      while (!asked_.empty()) run_next(asked_);
      while (!answers_.empty()) run_next(answers_);
    }
  }

  [[nodiscard]] std::set<unsigned> held() const {
    std::set<unsigned> cores;
    for (const auto& [id, job] : jobs_) cores.insert(job.cores.begin(), job.cores.end());
    return cores;
  }
  node::Lendable lendable() { return occupancy_.terms({}).lendable; }

 private:
  using Steps = std::deque<std::function<void()>>;

  unsigned pick(unsigned below) { return static_cast<unsigned>(random_() % below); }
  static void run_next(Steps& steps) {
    if (steps.empty()) return;
    steps.front()();
    steps.pop_front();
  }

  void start(node::JobId id) {
    const unsigned core = pick(kNodeCores);
    // Slurm holds a requeued job back for longer than the manager waits for an answer.
    if (jobs_.contains(id) || held().contains(core) || !unanswered_.insert(id).second) return;
    jobs_[id] = {.job = id, .cores = {core}};
    // The plugin, or the hooks.
    pick(2) == 0 ? launch_step(id) : occupancy_.on_prolog(id);
    answers_.emplace_back([this, share = jobs_[id]] {
      occupancy_.on_share(share);
      unanswered_.erase(share.job);
    });
  }

  void launch_step(node::JobId id) {
    if (jobs_.contains(id)) occupancy_.on_step(jobs_[id]);
  }

  void end(node::JobId id) {
    if (jobs_.erase(id) > 0) occupancy_.on_epilog(id);
  }

  void poll() {
    asked_.emplace_back([this, covers = heard_] {
      node::NodeView view = view_with({}, covers);
      for (const auto& [id, job] : jobs_) {
        view.jobs.push_back(job);
        if (pick(4) == 0) view.jobs.back().job = node::kUnknownJob;
      }
      answers_.emplace_back([this, view] { occupancy_.on_view(view); });
    });
  }

  std::mt19937_64 random_;
  JobOccupancy occupancy_ = occupancy_from();
  std::map<node::JobId, JobShare> jobs_;
  std::set<node::JobId> unanswered_;
  std::uint64_t heard_ = 0;
  Steps asked_;
  Steps answers_;
};

TEST(JobOccupancy, HoweverStaleTheViewsAJobsCoreIsNeverLentAndInTheEndEveryOtherIs) {
  unsigned lent_beside_jobs = 0;
  for (std::uint64_t seed = 1; seed <= FALLOW_SCHEDULES / 5; ++seed) {
    SlurmWorld world(seed);
    for (int step = 0; step < 200; ++step) {
      world.step();
      const node::Lendable lendable = world.lendable();
      if (!lendable.reason.empty()) continue;
      ASSERT_TRUE(std::ranges::includes(lendable.withheld, world.held()))
          << "seed " << seed << ", step " << step;
      lent_beside_jobs += world.held().empty() ? 0U : 1U;
    }
    world.settle();
    ASSERT_EQ(world.lendable().withheld, world.held()) << "seed " << seed;
    ASSERT_EQ(world.lendable().reason, "") << "seed " << seed;
  }
  EXPECT_GT(lent_beside_jobs, unsigned{FALLOW_SCHEDULES});
}

}  // namespace
}  // namespace fallow::test
