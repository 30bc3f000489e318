#include "benchmarks/measure/load.hpp"

#include <unistd.h>

#include <array>
#include <fstream>
#include <numeric>
#include <thread>

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"

namespace fallow::bench {

CpuWatch::Ticks CpuWatch::read_ticks() {
  std::ifstream file("/proc/stat");
  std::string name;
  file >> name;
  // user, nice, system, idle, iowait, irq, softirq, steal
  std::array<double, 8> ticks{};
  for (double& count : ticks) file >> count;
  return {std::reduce(ticks.begin(), ticks.end()), ticks[3] + ticks[4], ticks[7]};
}

CpuWatch::Ticks CpuWatch::since_start() const {
  const Ticks now = read_ticks();
  return {now.all - start_.all, now.idle - start_.idle, now.stolen - start_.stolen};
}

double CpuWatch::busy_cpus() const {
  const Ticks spent = since_start();
  return static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN)) *
         (spent.all - spent.idle - spent.stolen) / std::max(spent.all, 1.0);
}

double CpuWatch::stolen_share() const {
  const Ticks spent = since_start();
  return spent.stolen / std::max(spent.all, 1.0);
}

Facts describe_load() {
  const CpuWatch watch;
  std::this_thread::sleep_for(100ms);
  std::string average;
  std::ifstream("/proc/loadavg") >> average;
  return {{"load", average}, {"busy cpus", fmt::format("{:.1f}", watch.busy_cpus())}};
}

}  // namespace fallow::bench
