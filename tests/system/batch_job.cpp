// What harvest.py has Slurm run. Times are seconds of the monotonic clock.
//   batch_job watch DURATION    Prints "START END CPUS SIGHTINGS", having looked for workers on its
//   CPUs. batch_job stream DURATION   Prints the bytes a second that it moved through memory.
#include <fmt/core.h>
#include <sched.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "common/base/affinity.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "tests/functions/stream.hpp"

namespace {

using namespace fallow;

double seconds_now() {
  return std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
}

/// The first is how cgroup v1 shows it, and the second v2.
bool is_frozen(const std::filesystem::path& process) {
  std::string status;
  std::string waits_in;
  std::getline(std::ifstream(process / "stat"), status);
  std::ifstream(process / "wchan") >> waits_in;
  return status.find(") D ") != std::string::npos || waits_in == "do_freezer_trap";
}

/// Those that could run on our CPUs, whether or not they are running at this moment.
int workers_in_the_way() {
  cpu_set_t ours;
  sched_getaffinity(0, sizeof ours, &ours);
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = to_number<pid_t>(entry.path().filename().string());
    std::string name;
    cpu_set_t theirs;
    if (!pid || !(std::ifstream(entry.path() / "comm") >> name) || name != "fallow-worker" ||
        sched_getaffinity(*pid, sizeof theirs, &theirs) != 0)
      continue;
    // Other tests have clusters of their own, in other network namespaces.
    if (std::error_code gone;
        !std::filesystem::equivalent(entry.path() / "ns/net", "/proc/self/ns/net", gone))
      continue;
    if (is_frozen(entry.path())) continue;
    CPU_AND(&theirs, &theirs, &ours);
    // A spare has no code yet, and sleeps.
    std::string maps;
    std::getline(std::ifstream(entry.path() / "maps"), maps, '\0');
    if (CPU_COUNT(&theirs) > 0 && maps.find("fallow-page") != std::string::npos) ++count;
  }
  return count;
}

void watch(Duration length) {
  const double start = seconds_now();
  int sightings = 0;
  for (const Time end = Clock::now() + length;;) {
    sightings += workers_in_the_way();
    if (Clock::now() >= end) break;
    std::this_thread::sleep_for(std::min<Duration>(10ms, time_until(end)));
  }
  std::vector<std::string> cpus;
  for (const int cpu : allowed_cpus()) cpus.push_back(std::to_string(cpu));
  fmt::print("{:.6f} {:.6f} {} {}\n", start, seconds_now(), join(cpus, ","), sightings);
}

void stream(Duration length) {
  test::Stream arrays;
  const double start = seconds_now();
  double bytes = 0;
  for (const Time end = Clock::now() + length; Clock::now() < end;) bytes += arrays.pass();
  fmt::print("{}\n", bytes / (seconds_now() - start));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  (std::string_view(argv[1]) == "stream" ? stream : watch)(parse_duration(argv[2]));
  return 0;
}
