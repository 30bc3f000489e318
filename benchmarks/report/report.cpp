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

/// Of a figure's key, in the order of Unit.
constexpr std::array<std::string_view, 7> kEndings{
    "_ns", "_bytes", "_bytes_per_second", "_per_second", "_core_seconds", "_share", ""};

/// What spoils the figures of one machine.
void judge_machine(const std::string& name, Facts facts, std::set<std::string>& found) {
  const auto number = [&](const char* key) { return to_number<double>(facts[key]).value_or(0); };
  if (number("busy cpus") >= std::max(0.5, number("cpus") / 10))
    found.insert(fmt::format(
        "other work kept {} of the {} CPUs of {} busy, which spoils times, and p99 most of all",
        facts["busy cpus"], facts["cpus"], name));
  if (number("stolen percent") >= 5)
    found.insert(fmt::format("the host of {} took {}% of its CPUs' time during the run", name,
                             facts["stolen percent"]));
  if (const std::string& governor = facts["governor"];
      !governor.empty() && governor != "performance")
    found.insert(
        fmt::format("{} has the governor {}, so its speed follows its load", name, governor));
  if (const std::string& clock = facts["clock"];
      clock == "hpet" || clock == "acpi_pm" || clock == "jiffies" || clock == "refined-jiffies")
    found.insert(fmt::format("{} has the clock {}, which is too slow or coarse for short calls",
                             name, clock));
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
  return join(split(name, ' '), "_") + std::string(kEndings.at(static_cast<std::size_t>(unit)));
}

Figure Figure::of_key(std::string_view key, double value) {
  const auto* ending =
      std::ranges::find_if(kEndings, [&](std::string_view end) { return key.ends_with(end); });
  key.remove_suffix(ending->size());
  return {join(split(key, '_'), " "), value, static_cast<Unit>(ending - kEndings.begin())};
}

std::map<std::string, const Result*> Chapter::by_identity() const {
  std::map<std::string, const Result*> found;
  for (const Result& result : results) {
    std::string identity =
        fmt::format("{}\n{}\n{}\n{}\n{}\n{}", result.name, result.place.transport, result.worker,
                    result.bytes.value_or(0), x_unit == Unit::bytes ? 0 : result.x.value_or(0),
                    result.ratio.pairs > 0 ? result.baseline : "");
    while (!found.emplace(identity, &result).second) identity += "\nagain";
  }
  return found;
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
  judge_machine("this machine", client, found);
  for (const auto& [node, facts] : nodes) {
    if (!is_client(facts)) judge_machine(node, facts, found);
  }
  const std::string flags = versions.contains("flags") ? versions.at("flags") : "-O2";
  if (flags.find("-O") == std::string::npos || flags.find("-O0") != std::string::npos)
    found.insert("this Fallow was built without optimisation");
  return {found.begin(), found.end()};
}

}  // namespace fallow::bench
