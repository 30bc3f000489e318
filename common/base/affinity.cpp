#include "common/base/affinity.hpp"

#include <sched.h>

#include <array>

#include "common/base/fail.hpp"
#include "common/base/procfs.hpp"

namespace fallow {
namespace {

/// One cpu_set_t holds 1,024 CPUs, and some machines have more.
using Mask = std::array<cpu_set_t, 16>;
constexpr std::size_t kMostCpus = 8 * sizeof(Mask);

int set_affinity(pid_t thread, const std::vector<int>& cpus) {
  Mask mask{};
  for (const int cpu : cpus) CPU_SET_S(static_cast<std::size_t>(cpu), sizeof mask, mask.data());
  return sched_setaffinity(thread, sizeof mask, mask.data());
}

}  // namespace

std::vector<int> allowed_cpus() {
  Mask mask{};
  check_system(sched_getaffinity(0, sizeof mask, mask.data()), "read the CPU affinity");
  std::vector<int> cpus;
  for (std::size_t cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

void pin_to(const std::vector<int>& cpus) {
  if (set_affinity(0, cpus) != 0) {
    const int number = errno;
    fail_errno("run on CPUs " + format_cpus(cpus), number);
  }
}

ScopedAffinity::~ScopedAffinity() { set_affinity(0, before_); }

void move_process(pid_t pid, const std::vector<int>& cpus) {
  for (const pid_t thread : threads_of(pid)) set_affinity(thread, cpus);
}

std::string format_cpus(const std::vector<int>& cpus) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", cpus[first]);
    if (last > first) text += fmt::format("-{}", cpus[last]);
  }
  return text;
}

}  // namespace fallow
