#include "benchmarks/report/report.hpp"

#include <cmath>
#include <set>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

/// To three digits, in the largest of `units` of which there is one.
std::string scaled(double value, double step, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; std::abs(value) >= 0.9995 * step && unit + 1 != units.end(); ++unit) value /= step;
  const double size = std::abs(value);
  int decimals = size < 9.995 ? 2 : 1;
  if (size >= 99.95 || value == std::round(value)) decimals = 0;
  return fmt::format("{:.{}f}{}", value, decimals, *unit);
}

}  // namespace

std::string format_value(double value, Unit unit) {
  switch (unit) {
    case Unit::nanoseconds: return scaled(value, 1000, {" ns", " us", " ms", " s"});
    case Unit::bytes: return scaled(value, 1024, {" B", " KiB", " MiB", " GiB"});
    case Unit::bytes_per_second:
      return scaled(value, 1000, {" B/s", " kB/s", " MB/s", " GB/s", " TB/s"});
    case Unit::per_second: return scaled(value, 1000, {"/s", " k/s", " M/s"});
    case Unit::core_seconds: return fmt::format("{:.3f} core-s", value);
    case Unit::share: return fmt::format("{:.1f}%", 100 * value);
    default: return scaled(value, 1, {""});
  }
}

std::string Figure::key() const {
  constexpr std::array kEndings{
      "_ns", "_bytes", "_bytes_per_second", "_per_second", "_core_seconds", "_share", ""};
  return join(split(name, ' '), "_") + kEndings.at(static_cast<std::size_t>(unit));
}

void Result::sum_up() {
  times = summarise(samples.product);
  baseline_times = summarise(samples.baseline);
  ratio = ratio_of(samples.product, samples.baseline);
}

std::vector<std::string> Report::cautions() const {
  std::set<std::string> found;
  const auto is_software = [](const Facts& facts) {
    return facts.contains("rdma") && facts.at("rdma").find("(software)") != std::string::npos;
  };
  for (const Chapter& chapter : chapters) {
    for (const Result& result : chapter.results) {
      const Place& place = result.place;
      if (place.is_this_machine && place.transport != "shm")
        found.insert(place.transport + " ran within this machine, and crossed no wire");
      if (place.transport.ends_with("verbs") && is_software(client))
        found.insert(
            "this machine has RDMA in software, such as Soft-RoCE, whose figures are not hardware "
            "figures");
    }
  }
  return {found.begin(), found.end()};
}

}  // namespace fallow::bench
