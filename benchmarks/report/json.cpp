#include <nlohmann/json.hpp>

#include "benchmarks/report/report.hpp"
#include "common/base/fail.hpp"

namespace fallow::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;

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
  if (!result.place.client_cpus.empty()) {
    entry["client_cpus"] = result.place.client_cpus;
    entry["worker_cpus"] = result.place.worker_cpus;
  }
  entry["invocations"] = result.invocations;
  if (result.bytes) entry["bytes"] = *result.bytes;
  if (result.x && chapter.x_unit == Unit::bytes) entry["is_on_curve"] = true;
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

/// Takes the key out, so that what is left in the end are the figures.
template <class T>
T take(Json& entry, const std::string& key, T otherwise = {}) {
  if (const auto found = entry.find(key); found != entry.end()) {
    if (!found->is_null()) found->get_to(otherwise);
    entry.erase(found);
  }
  return otherwise;
}

std::optional<Estimate> take_estimate(Json& entry, const std::string& name, const char* unit) {
  const auto value = take<double>(entry, name + unit, -1);
  const auto [low, high] = take(entry, name + "_interval" + unit, std::pair(value, value));
  return value < 0 ? std::nullopt : std::optional(Estimate{value, low, high});
}

Summary take_times(Json& entry, const std::string& prefix) {
  return {take<std::size_t>(entry, prefix + "samples"),
          take_estimate(entry, prefix + "median", "_ns").value_or(Estimate()),
          take_estimate(entry, prefix + "p99", "_ns"),
          take_estimate(entry, prefix + "p999", "_ns")};
}

Result result_of(Json entry, const Chapter& chapter) {
  const auto text = [&](const char* key) { return take<std::string>(entry, key); };
  Result result{.name = text("case"),
                .place = {text("transport"), text("node"), take<bool>(entry, "is_this_machine"),
                          text("client_cpus"), text("worker_cpus")},
                .worker = text("worker"),
                .baseline = text("baseline"),
                .samples = {take<std::vector<Run>>(entry, "runs_ns"),
                            take<std::vector<Run>>(entry, "baseline_runs_ns")},
                .times = take_times(entry, ""),
                .baseline_times = take_times(entry, "baseline_"),
                .invocations = take<std::size_t>(entry, "invocations", 1)};
  if (entry.contains("bytes")) result.bytes = take<std::size_t>(entry, "bytes");
  if (chapter.x_unit == Unit::bytes) {
    if (take<bool>(entry, "is_on_curve")) result.x = result.bytes;
  } else if (const auto key = Figure{chapter.x_name, 0, chapter.x_unit}.key();
             entry.contains(key)) {
    result.x = take<double>(entry, key);
  }
  const auto [first, third] = take<std::pair<double, double>>(entry, "ratio_quartiles");
  result.ratio = {take_estimate(entry, "ratio", "").value_or(Estimate()), first, third,
                  take<std::size_t>(entry, "pairs")};
  for (const auto& [key, value] : entry.items()) {
    if (value.is_number()) result.figures.push_back(Figure::of_key(key, value.get<double>()));
  }
  return result;
}

}  // namespace

Report from_json(std::string_view text,
                 const std::function<Chapter(const std::string&)>& chapter_named) try {
  const Json whole = Json::parse(text);
  if (whole.at("format") != kFormat)
    fail(ErrorCode::invalid_argument, "it is of a later release's format");
  Report report{whole.at("command"), whole.at("date"),  whole.at("versions"),
                whole.at("client"),  whole.at("nodes"), {},
                whole.at("skipped"), whole.at("failed")};
  for (const Json& entry : whole.at("results")) {
    const std::string name = entry.at("experiment");
    if (report.chapters.empty() || report.chapters.back().name != name)
      report.chapters.push_back(chapter_named(name));
    report.chapters.back().results.push_back(result_of(entry, report.chapters.back()));
  }
  return report;
} catch (const Json::exception& failure) {
  fail(ErrorCode::invalid_argument, "{}", failure.what());
}

std::string as_json(const Report& report, bool with_samples) {
  Json entries = Json::array();
  for (const Chapter& chapter : report.chapters) {
    for (const Result& result : chapter.results)
      entries.push_back(entry_of(chapter, result, with_samples));
  }
  const Json whole{{"version", FALLOW_VERSION},   {"format", kFormat},
                   {"command", report.command},   {"date", report.date},
                   {"versions", report.versions}, {"client", report.client},
                   {"nodes", report.nodes},       {"cautions", report.cautions()},
                   {"results", entries},          {"skipped", report.skipped},
                   {"failed", report.failed}};
  return whole.dump(with_samples ? -1 : 2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace fallow::bench
