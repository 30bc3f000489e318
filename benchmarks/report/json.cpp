#include <nlohmann/json.hpp>

#include "benchmarks/report/report.hpp"

namespace fallow::bench {
namespace {

using Json = nlohmann::ordered_json;

void add_times(Json& entry, const std::string& prefix, const Summary& summary) {
  const auto add = [&](const char* name, const std::optional<Estimate>& time) {
    entry[prefix + name + "_ns"] = time ? Json(time->value) : Json();
    entry[prefix + name + "_interval_ns"] = time ? Json{time->low, time->high} : Json();
  };
  entry[prefix + "samples"] = summary.samples;
  add("median", summary.median);
  add("p99", summary.p99);
  add("p999", summary.p999);
}

Json entry_of(const Chapter& chapter, const Result& result, bool with_samples) {
  Json entry{{"experiment", chapter.name},
             {"case", result.name},
             {"transport", result.place.transport},
             {"node", result.place.node},
             {"is_this_machine", result.place.is_this_machine},
             {"worker", result.worker}};
  if (result.bytes) entry["bytes"] = *result.bytes;
  if (result.x && chapter.x_unit != Unit::bytes)
    entry[Figure{chapter.x_name, 0, chapter.x_unit}.key()] = *result.x;
  if (result.times.samples > 0) add_times(entry, "", result.times);
  if (result.ratio.pairs > 0) {
    entry["baseline"] = result.baseline;
    add_times(entry, "baseline_", result.baseline_times);
    entry["ratio"] = result.ratio.median.value;
    entry["ratio_interval"] = {result.ratio.median.low, result.ratio.median.high};
    entry["ratio_quartiles"] = {result.ratio.first_quartile, result.ratio.third_quartile};
    entry["pairs"] = result.ratio.pairs;
  }
  for (const Figure& figure : result.figures) entry[figure.key()] = figure.value;
  if (entry.contains("client_work_requests"))
    entry["work_requests"] = {{"client", entry["client_work_requests"].get<double>()},
                              {"worker", entry["worker_work_requests"].get<double>()}};
  if (with_samples) {
    entry["runs_ns"] = result.samples.product;
    entry["baseline_runs_ns"] = result.samples.baseline;
  }
  return entry;
}

}  // namespace

std::string as_json(const Report& report, bool with_samples) {
  Json entries = Json::array();
  for (const Chapter& chapter : report.chapters) {
    for (const Result& result : chapter.results)
      entries.push_back(entry_of(chapter, result, with_samples));
  }
  const Json whole{{"version", FALLOW_VERSION},   {"format", 1},
                   {"command", report.command},   {"date", report.date},
                   {"versions", report.versions}, {"client", report.client},
                   {"nodes", report.nodes},       {"cautions", report.cautions()},
                   {"results", entries},          {"skipped", report.skipped},
                   {"failed", report.failed}};
  return whole.dump(with_samples ? -1 : 2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace fallow::bench
