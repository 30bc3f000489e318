#include <set>

#include "benchmarks/report/report.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/cli/table.hpp"

namespace fallow::bench {
namespace {

using Row = std::vector<std::string>;

constexpr const char* kIdentity = "experiment case transport node worker >bytes x_name >x baseline";

std::string number(double value) { return fmt::format("{:.10g}", value); }

Row identity_of(const Chapter& chapter, const Result& result) {
  return {chapter.name,
          result.name,
          result.place.transport,
          result.place.node,
          result.worker,
          result.bytes ? std::to_string(*result.bytes) : "",
          result.x ? Figure{chapter.x_name, 0, chapter.x_unit}.key() : "",
          result.x ? number(*result.x) : "",
          result.baseline};
}

void add_estimate(Row& row, const std::optional<Estimate>& estimate) {
  for (const auto part : {&Estimate::value, &Estimate::low, &Estimate::high})
    row.push_back(estimate && estimate->value > 0 ? number((*estimate).*part) : "");
}

Row summary_of(const Chapter& chapter, const Result& result, const std::set<std::string>& keys) {
  Row row = identity_of(chapter, result);
  for (const Summary* summary : {&result.times, &result.baseline_times}) {
    row.push_back(std::to_string(summary->samples));
    add_estimate(row, summary->median);
    add_estimate(row, summary->p99);
    add_estimate(row, summary->p999);
  }
  add_estimate(row, result.ratio.median);
  for (const std::string& key : keys) {
    const auto figure = std::ranges::find(result.figures, key, &Figure::key);
    row.push_back(figure == result.figures.end() ? "" : number(figure->value));
  }
  return row;
}

void each_result(const Report& report, const auto& visit) {
  for (const Chapter& chapter : report.chapters) {
    for (const Result& result : chapter.results) visit(chapter, result);
  }
}

std::string summaries(const Report& report) {
  std::string headings = kIdentity;
  for (const char* side : {"", "baseline_"}) {
    headings += fmt::format(" >{}samples", side);
    for (const char* name : {"median", "p99", "p999"})
      headings += fmt::format(" >{0}{1}_ns >{0}{1}_low_ns >{0}{1}_high_ns", side, name);
  }
  headings += " >ratio >ratio_low >ratio_high";
  std::set<std::string> keys;
  each_result(report, [&](const Chapter& /*chapter*/, const Result& result) {
    for (const Figure& figure : result.figures) keys.insert(figure.key());
  });
  for (const std::string& key : keys) headings += " >" + key;
  Table table(split(headings, ' '));
  each_result(report, [&](const Chapter& chapter, const Result& result) {
    table.add(summary_of(chapter, result, keys));
  });
  return table.csv();
}

/// There may be millions, so what their rows share is made once.
std::string samples(const Report& report) {
  std::string text = Table(split(std::string(kIdentity) + " side run ns", ' ')).csv();
  each_result(report, [&](const Chapter& chapter, const Result& result) {
    Table one(split(kIdentity, ' '));
    one.add(identity_of(chapter, result));
    const std::string start(trim(split(one.csv(), '\n').at(1)));
    for (const auto& [side, runs] : {std::pair("fallow", &result.samples.product),
                                     std::pair("baseline", &result.samples.baseline)}) {
      for (std::size_t run = 0; run < runs->size(); ++run) {
        for (const double sample : (*runs)[run])
          text += fmt::format("{},{},{},{}\r\n", start, side, run, number(sample));
      }
    }
  });
  return text;
}

}  // namespace

std::string as_csv(const Report& report, bool with_samples) {
  return with_samples ? samples(report) : summaries(report);
}

}  // namespace fallow::bench
