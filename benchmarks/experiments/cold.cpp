// From no worker to a first result.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <latch>

#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/fixture.hpp"
#include "common/base/capture.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

/// Before each start and each run of its baseline, so that the last lease has gone and the node has
/// its spares again.
constexpr Duration kRest = 50ms;

constexpr std::array kSteps{"read the code", "get a grant", "be admitted",
                            "load the code", "connect",     "first call"};

struct Start {
  double nanoseconds = 0;
  std::array<double, kSteps.size()> steps{};
};

/// `before_release` runs while the lease is still held.
Start start_cold(const BenchRun& bench_run, const LeaseOptions& options, const CallSizes& shape,
                 const std::function<void(const Lease&)>& before_release = {}) {
  const Time began = Clock::now();
  const Lease lease = bench_run.client().lease(options);
  Payloads payloads(lease, shape.request_bytes, Payloads::Pages::fresh);
  payloads.call(lease.function(function_for(shape)), shape, 1);
  const Time ended = Clock::now();
  const detail::Milestones at = detail::LeaseAccess::milestones(lease);
  const std::array marks{began, at.asked, at.granted, at.admitted, at.loaded, at.connected, ended};
  Start start{static_cast<double>((ended - began).count())};
  for (std::size_t i = 0; i < kSteps.size(); ++i)
    start.steps[i] = static_cast<double>((marks[i + 1] - marks[i]).count());
  if (before_release) before_release(lease);
  return start;
}

/// With no pause between them, which is the quickest that it can be.
Run spawn_true() {
  Run run(5);
  std::array<char*, 2> arguments{const_cast<char*>("/bin/true")};
  for (double& sample : run) {
    sample = time_once([&] {
      pid_t child = 0;
      if (const int failure =
              posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ);
          failure != 0)
        fail_errno("spawn /bin/true", failure);
      waitpid(child, nullptr, 0);
    });
  }
  return run;
}

class ColdCases {
 public:
  explicit ColdCases(BenchRun& bench_run)
      : options(bench_run.one_worker(Code::plain, Polling::adaptive)), bench_run_(bench_run) {
    start_cold(bench_run, options, {},
               [this](const Lease& lease) { place_ = bench_run_.place_of(lease); });
  }

  Result& add(const std::string& name, const Runner& start,
              const char* baseline_name = "spawning /bin/true",
              const Runner& baseline = spawn_true) {
    const auto rested = [](const Runner& runner) {
      return [&runner] {
        std::this_thread::sleep_for(kRest);
        return runner();
      };
    };
    return bench_run_.add(
        {.name = name,
         .place = place_,
         .worker = "cold",
         .bytes = 8,
         .baseline = baseline_name,
         .samples = alternate(bench_run_.length(), rested(start), rested(baseline))});
  }

  void add_step(const std::string& name, std::vector<Run> samples) {
    bench_run_.add(
        {.name = name, .place = place_, .worker = "cold", .samples = {std::move(samples)}});
  }

  const LeaseOptions options;

 private:
  BenchRun& bench_run_;
  Place place_;
};

void measure_steps(BenchRun& bench_run, ColdCases& cases) {
  std::array<std::vector<Run>, kSteps.size()> steps;
  cases.add("cached code", [&] {
    const Start start = start_cold(bench_run, cases.options, {});
    for (std::size_t i = 0; i < steps.size(); ++i) steps[i].push_back({start.steps[i]});
    return Run{start.nanoseconds};
  });
  for (std::size_t i = 0; i < steps.size(); ++i)
    cases.add_step(fmt::format("step {}: {}", i + 1, kSteps[i]), std::move(steps[i]));
}

void measure_new_code(BenchRun& bench_run, ColdCases& cases) {
  const TemporaryFolder folder;
  const std::string library = read_file(cases.options.code);
  LeaseOptions options = cases.options;
  options.code = folder.path() / "new.so";
  cases.add("new code", [&] {
    write_file(options.code, library + random_hex(8));
    return Run{start_cold(bench_run, options, {}).nanoseconds};
  });
}

void measure_new_process(ColdCases& cases) {
  const LeaseOptions& lease = cases.options;
  std::vector<std::string> words{"invoke",        lease.code,   "nothing",          "--transport",
                                 lease.transport, "--nodelist", lease.nodes.front()};
  if (!lease.account.empty()) words.insert(words.end(), {"--account", lease.account});
  if (!lease.partition.empty()) words.insert(words.end(), {"--partition", lease.partition});
  cases.add("all of `fallow invoke`", [&] { return Run{time_once([&] { run_fallow(words); })}; })
      .bytes = 0;
}

void measure_burst(BenchRun& bench_run, ColdCases& cases) {
  // A user may have only so many requests open.
  const int leases = std::min(bench_run.idle_cores(), 16);
  const LeaseOptions options = bench_run.many_workers(Code::plain, 1);
  Placements where;
  std::mutex mutex;
  Result& result =
      cases.add(fmt::format("a burst of {}", counted(static_cast<unsigned>(leases), "lease")), [&] {
        std::latch all_have_started(leases);
        std::vector<std::future<double>> starts;
        while (std::cmp_less(starts.size(), leases)) {
          starts.push_back(std::async(std::launch::async, [&] {
            try {
              return start_cold(bench_run, options, {},
                                [&](const Lease& lease) {
                                  all_have_started.arrive_and_wait();
                                  const std::scoped_lock lock(mutex);
                                  where.note(lease);
                                })
                  .nanoseconds;
            } catch (const Error&) {
              all_have_started.count_down();
              throw;
            }
          }));
        }
        Run run;
        for (auto& start : starts) run.push_back(start.get());
        return run;
      });
  result.place = bench_run.place_of(where);
}

void measure_against_srun(BenchRun& bench_run, ColdCases& cases) {
  if (find_program("srun").empty()) fail(ErrorCode::system, "there is no srun in PATH");
  Command srun{{"srun", "--quiet", "--immediate=10", "--nodes=1", "--ntasks=1", "--time=1",
                "--job-name=fallow-bench"}};
  const LeaseOptions& lease = cases.options;
  if (environment_variable("SLURM_JOB_ID")) srun.arguments.emplace_back("--overlap");
  if (!lease.account.empty()) srun.arguments.push_back("--account=" + lease.account);
  if (!lease.partition.empty()) srun.arguments.push_back("--partition=" + lease.partition);
  srun.arguments.emplace_back("/bin/true");
  // With no Slurm behind it, srun would look for one for a minute.
  try {
    output_of({{"sinfo", "--version"}}, 3s);
  } catch (const Error& error) {
    fail(ErrorCode::system, "Slurm does not answer: {}", error.what());
  }
  cases.add(
      "cached code", [&] { return Run{start_cold(bench_run, lease, {}).nanoseconds}; },
      "srun /bin/true", [&] { return Run{time_once([&] { output_of(srun, 30s); })}; });
}

}  // namespace

void measure_cold(BenchRun& bench_run) {
  ColdCases cases(bench_run);
  measure_steps(bench_run, cases);
  measure_new_code(bench_run, cases);
  measure_new_process(cases);
  measure_burst(bench_run, cases);
  bench_run.attempt("srun", [&] { measure_against_srun(bench_run, cases); });
}

void measure_cold_sizes(BenchRun& bench_run, const std::string& name, bool touches_all) {
  ColdCases cases(bench_run);
  for (const std::size_t size : bench_run.sizes()) {
    Result& result = cases.add(name, [&] {
      return Run{
          start_cold(bench_run, cases.options, CallSizes::of(size, touches_all)).nanoseconds};
    });
    result.bytes = size;
    result.x = size;
  }
}

}  // namespace fallow::bench
