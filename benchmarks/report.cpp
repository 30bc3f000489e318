#include "benchmarks/report.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "common/base/table.hpp"
#include "common/base/units.hpp"

namespace fallow::bench {
namespace {

std::string format_time(double nanoseconds) {
  return nanoseconds < 1000 ? fmt::format("{:.0f} ns", nanoseconds)
                            : fmt::format("{:.1f} us", nanoseconds / 1000);
}

}  // namespace

std::string Report::as_table() const {
  Table table({"TRANSPORT", "WORKER", ">PAYLOAD", ">FALLOW", ">BASELINE", ">RATIO", "QUARTILES",
               "BASELINE IS"});
  std::string notes;
  for (const Result& result : results) {
    const Comparison& timing = result.timing;
    table.add({result.transport, result.state, format_bytes(result.bytes),
               format_time(timing.nanoseconds), format_time(timing.baseline_nanoseconds),
               fmt::format("{:.2f}", timing.ratio),
               fmt::format("{:.2f}-{:.2f}", timing.ratio_low, timing.ratio_high), result.baseline});
    if (result.client_requests && result.worker_requests) {
      notes += fmt::format(
          "{}: work requests for each call: {:.2f} from the client, {:.2f} from the worker\n",
          result.transport, *result.client_requests, *result.worker_requests);
    }
  }
  for (const auto& [transport, why] : skipped)
    notes += fmt::format("{} was not measured: {}\n", transport, why);
  return "Median round trips, in short runs that alternate with the baseline's:\n" + table.text() +
         notes;
}

std::string Report::as_json() const {
  using Json = nlohmann::ordered_json;
  Json entries = Json::array();
  for (const Result& result : results) {
    const Comparison& timing = result.timing;
    Json entry{{"transport", result.transport},
               {"node", result.node},
               {"worker", result.state},
               {"bytes", result.bytes},
               {"median_ns", timing.nanoseconds},
               {"baseline", result.baseline},
               {"baseline_median_ns", timing.baseline_nanoseconds},
               {"ratio", timing.ratio},
               {"ratio_quartiles", {timing.ratio_low, timing.ratio_high}},
               {"pairs", timing.pairs}};
    if (result.client_requests && result.worker_requests) {
      entry["work_requests"] = {{"client", *result.client_requests},
                                {"worker", *result.worker_requests}};
    }
    entries.push_back(std::move(entry));
  }
  const Json report{{"version", FALLOW_VERSION}, {"results", entries}, {"skipped", skipped}};
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace fallow::bench
