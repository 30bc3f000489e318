#include "benchmarks/report/changes.hpp"

#include <set>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/cli/table.hpp"

namespace fallow::bench {
namespace {

/// A change must pass this too. One invocation's intervals do not show how much the next differs.
constexpr double kLeastChange = 1.02;
constexpr double kLeastChangeIfUnrepeated = 1.15;

/// By chapter and identity, those that have times.
std::map<std::pair<std::string, std::string>, const Result*> timed_in(const Report& report) {
  std::map<std::pair<std::string, std::string>, const Result*> found;
  for (const Chapter& chapter : report.chapters) {
    for (const auto& [identity, result] : chapter.by_identity()) {
      if (result->times.median.value > 0) found[{chapter.name, identity}] = result;
    }
  }
  return found;
}

/// A ratio to a baseline of the same run leaves out how fast the machine was.
Estimate figure_of(const Result& result) {
  return result.ratio.pairs > 0 ? result.ratio.median : result.times.median;
}

std::string cell_of(const Result& result) {
  return format_value(figure_of(result).value,
                      result.ratio.pairs > 0 ? Unit::number : Unit::nanoseconds);
}

bool is_above(const Result& one, const Result& other) {
  const bool is_repeated = one.invocations > 1 && other.invocations > 1;
  return figure_of(one).low > figure_of(other).high &&
         figure_of(one).value >
             figure_of(other).value * (is_repeated ? kLeastChange : kLeastChangeIfUnrepeated);
}

std::set<std::string> doubts_about(const Report& before, const Report& after) {
  std::set<std::string> doubts;
  for (const auto& [which, report] : {std::pair("before", &before), std::pair("after", &after)}) {
    for (const std::string& caution : report->cautions())
      doubts.insert(fmt::format("{}: {}", which, caution));
    for (const auto& [what, why] : report->failed)
      doubts.insert(fmt::format("{}: {} failed", which, what));
  }
  for (const char* name : {"cpu", "cpus", "kernel", "governor"}) {
    const auto fact = [&](const Report& it) {
      return it.client.contains(name) ? it.client.at(name) : "unknown";
    };
    if (fact(before) != fact(after))
      doubts.insert(fmt::format("the {} was {}, and is {}", name, fact(before), fact(after)));
  }
  return doubts;
}

}  // namespace

Changes::Changes(const Report& before, const Report& after) {
  Table table({"EXPERIMENT", "CASE", "TRANSPORT", "WORKER", ">PAYLOAD", ">BEFORE", ">AFTER",
               ">CHANGE", "RATIO TO"});
  std::set<std::string> doubts = doubts_about(before, after);
  const auto earlier = timed_in(before);
  const auto later = timed_in(after);
  for (const auto& [key, now] : later) {
    if (!earlier.contains(key)) continue;
    const Result& then = *earlier.at(key);
    ++compared;
    if (then.invocations == 1 || now->invocations == 1)
      doubts.insert("without --repeat in both, only changes of over 15% count");
    const bool is_slower = is_above(*now, then);
    if (!is_slower && !is_above(then, *now)) continue;
    ++(is_slower ? slower : faster);
    table.add({printable(key.first), printable(now->name), printable(now->place.transport),
               printable(now->worker),
               now->bytes ? format_value(static_cast<double>(*now->bytes), Unit::bytes) : "",
               cell_of(then), cell_of(*now),
               fmt::format("{:+.0f}%", 100 * (figure_of(*now).value / figure_of(then).value - 1)),
               printable(now->baseline)});
  }
  if (slower + faster > 0) text = table.text() + "\n";
  text += fmt::format("Of {}, {} slower and {} faster; the rest are within the noise.\n",
                      counted(compared, "case"), slower, faster);
  if (earlier.size() + later.size() > 2 * compared)
    text += fmt::format("Not compared: {} only before, and {} only after.\n",
                        earlier.size() - compared, later.size() - compared);
  for (const std::string& doubt : doubts) text += fmt::format("Note: {}\n", printable(doubt));
}

}  // namespace fallow::bench
