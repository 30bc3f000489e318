// A manager of the benchmark's own, under simulated nodes. No real node is touched.
#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/peers/lines.hpp"
#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

using Findings = std::map<std::string, std::vector<Run>>;

Findings simulate(const BenchRun& bench_run, int nodes) {
  Findings findings;
  const Command helper{{sibling_program("fallow-bench-manager"), std::to_string(nodes),
                        fmt::format("{}ms", to_milliseconds(bench_run.length()))}};
  for (const std::string& line :
       split(trim(output_of(helper, 15min + 2 * bench_run.length())), '\n'))
    findings[line.substr(0, line.find(' '))].push_back(numbers_in(line));
  return findings;
}

}  // namespace

void measure_manager(BenchRun& bench_run) {
  constexpr int kFew = 10;
  const int many = bench_run.options().fleet;
  Findings few = simulate(bench_run, kFew);
  Findings tenth = simulate(bench_run, std::max(many / 10, 1));
  Findings all = simulate(bench_run, many);
  const Place place{.transport = "gRPC over TLS", .is_this_machine = true};
  const auto memory = [](const Findings& findings) {
    return std::max(findings.at("memory").at(0)[0], findings.at("memory").at(1)[0]);
  };

  bench_run.add({.name = fmt::format("a grant among {} nodes", many),
                 .place = place,
                 .baseline = fmt::format("among {}", kFew),
                 .samples = {all.at("grant"), few.at("grant")}});
  bench_run.add({.name = "the same with a lease on each",
                 .place = place,
                 .baseline = fmt::format("among {}", kFew),
                 .samples = {all.at("held"), few.at("held")},
                 .figures = {{"peak resident", memory(all), Unit::bytes},
                             {"peak with a tenth", memory(tenth), Unit::bytes}}});
  bench_run.add(
      {.name = "whole again after a restart",
       .place = place,
       .figures = {{"restart", all.at("restart")[0][0], Unit::nanoseconds},
                   {"restart with a tenth", tenth.at("restart")[0][0], Unit::nanoseconds}}});
}

}  // namespace fallow::bench
