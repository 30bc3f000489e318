#include "benchmarks/report/report.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

using Repeats = std::vector<const Result*>;

/// Nothing unless every invocation has it.
template <class Pick>
std::optional<Estimate> across(const Repeats& repeats, const Pick& pick) {
  std::vector<double> values;
  for (const Result* result : repeats) {
    const std::optional<Estimate> estimate = pick(*result);
    if (!estimate || estimate->value <= 0) return {};
    values.push_back(estimate->value);
  }
  return mean_of(values);
}

void merge_samples(Result& all, const Repeats& repeats) {
  all.samples = {};
  for (const Result* result : repeats) {
    for (const auto side : {&Pairs::product, &Pairs::baseline})
      std::ranges::copy(result->samples.*side, std::back_inserter(all.samples.*side));
  }
  all.sum_up();
}

Result merge(const Repeats& repeats) {
  Result all = *repeats.front();
  if (repeats.size() == 1) return all;
  all.invocations = repeats.size();
  merge_samples(all, repeats);
  for (const auto side : {&Result::times, &Result::baseline_times}) {
    Summary& summary = all.*side;
    summary.median = across(repeats, [&](const Result& it) {
                       return (it.*side).median;
                     }).value_or(summary.median);
    for (const auto tail : {&Summary::p99, &Summary::p999})
      summary.*tail = across(repeats, [&](const Result& it) { return it.*side.*tail; });
  }
  all.ratio.median =
      across(repeats, [](const Result& it) { return it.ratio.median; }).value_or(all.ratio.median);
  for (Figure& figure : all.figures) {
    std::vector<double> values;
    for (const Result* result : repeats) {
      const auto same = std::ranges::find(result->figures, figure.name, &Figure::name);
      if (same != result->figures.end()) values.push_back(same->value);
    }
    figure.value = quantile(values, 0.5);
  }
  return all;
}

Chapter merge_chapter(const std::vector<const Chapter*>& chapters) {
  std::map<std::string, Repeats> repeats;
  std::vector<std::string> order;
  for (const Chapter* chapter : chapters) {
    std::map<const Result*, std::string> in_order;
    for (const auto& [identity, result] : chapter->by_identity()) in_order[result] = identity;
    for (const auto& [result, identity] : in_order) {
      if (!repeats.contains(identity)) order.push_back(identity);
      repeats[identity].push_back(result);
    }
  }
  const Chapter& first = *chapters.front();
  Chapter all{first.name, first.method, first.x_name, first.x_unit};
  for (const std::string& identity : order) all.results.push_back(merge(repeats[identity]));
  return all;
}

/// A caution about any invocation holds for the whole.
void keep_worst(Facts& kept, const Facts& other) {
  for (const auto& [name, value] : other) {
    std::string& known = kept.emplace(name, value).first->second;
    const bool is_load = name == "load" || name == "busy cpus" || name == "stolen percent";
    if (is_load && to_number<double>(value) > to_number<double>(known)) known = value;
  }
}

}  // namespace

Report combine(const std::vector<Report>& reports) {
  Report all{reports.front().command, reports.front().date};
  std::map<std::string, std::vector<const Chapter*>> chapters;
  std::vector<std::string> order;
  for (const Report& report : reports) {
    for (const auto facts : {&Report::versions, &Report::client, &Report::skipped, &Report::failed})
      keep_worst(all.*facts, report.*facts);
    for (const auto& [node, facts] : report.nodes) keep_worst(all.nodes[node], facts);
    for (const Chapter& chapter : report.chapters) {
      if (!chapters.contains(chapter.name)) order.push_back(chapter.name);
      chapters[chapter.name].push_back(&chapter);
    }
  }
  for (const std::string& name : order) all.chapters.push_back(merge_chapter(chapters[name]));
  return all;
}

}  // namespace fallow::bench
