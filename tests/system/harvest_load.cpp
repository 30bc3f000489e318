// Keeps a lease's workers busy with repeatable calls, until its standard input ends.
// Usage: harvest_load CODE WORKERS CALL_LENGTH. It prints "ready", and at the end a line for each
// call: when it ended, the CPU seconds of its function, and whether its result was right.
#include <fmt/core.h>
#include <unistd.h>

#include <fallow/client.hpp>
#include <mutex>
#include <thread>

#include "common/base/fd.hpp"
#include "common/base/units.hpp"
#include "tests/functions/work.hpp"

namespace {

using namespace fallow;
using namespace fallow::test;

std::uint64_t expected(const WorkOrder& order) {
  std::uint64_t result = order.seed;
  for (std::uint64_t power = kWorkFactor, steps = order.steps; steps > 0;
       steps /= 2, power *= power) {
    if (steps % 2 == 1) result *= power;
  }
  return result;
}

WorkDone run(const Function& work, const WorkOrder& order) {
  WorkDone done;
  work(std::as_bytes(std::span(&order, 1)), std::as_writable_bytes(std::span(&done, 1)));
  return done;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const int workers = std::stoi(argv[2]);
  const Lease lease = Client().lease({.code = argv[1], .workers = workers, .min_workers = 1});
  const Function work = lease.function("work", {.repeatable = true});
  constexpr double kTrialSteps = 2e7;
  const double trial = run(work, {1, static_cast<std::uint64_t>(kTrialSteps)}).cpu_seconds;
  const auto steps = static_cast<std::uint64_t>(
      kTrialSteps * std::chrono::duration<double>(parse_duration(argv[3])).count() / trial);
  fmt::print("ready\n");
  (void)std::fflush(stdout);

  std::mutex mutex;
  std::string lines;
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < workers; ++caller) {
    callers.emplace_back([&, caller] {
      for (WorkOrder order{(std::uint64_t{1} << 40) * static_cast<unsigned>(caller) + 1, steps};
           !wait_readable(STDIN_FILENO, Clock::now()); order.seed += 2) {
        const WorkDone done = run(work, order);
        const std::lock_guard lock(mutex);
        lines += fmt::format("{} {} {}\n",
                             std::chrono::duration<double>(Clock::now().time_since_epoch()).count(),
                             done.cpu_seconds, done.result == expected(order) ? "right" : "wrong");
      }
    });
  }
  callers.clear();
  fmt::print("{}", lines);
  return 0;
}
