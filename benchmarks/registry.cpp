#include "benchmarks/registry.hpp"

#include "benchmarks/experiments/experiments.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

using Over = Experiment::Over;

constexpr std::array kExperiments{
    Experiment{"latency", "Time a call beside the bare transport",
               "Round trips, beside the bare transport between the same two cores.",
               measure_latency, 2s},
    Experiment{"sizes", "Hot, warm and cold calls from 1 byte to 64 MiB",
               "Round trips with the payload going each way. Where every byte is touched, the "
               "caller writes it, the function copies it and the caller reads it.",
               measure_sizes, 200ms},
    Experiment{"bandwidth", "Large payloads beside the bare transport",
               "The time for each call, and the bytes that it moves in both directions.",
               measure_bandwidth, 1s},
    Experiment{"throughput", "Pipelined calls to one worker",
               "The time for each call of a stream of them, beside a bare loop with as many out.",
               measure_throughput, 2s},
    Experiment{"instructions", "Count a hot call's instructions on verbs",
               "For each round trip, less empty polls, the driver and the function's own.",
               measure_instructions, 0s, Over::verbs},
    Experiment{"cold", "Cold starts: their steps, a burst, and srun",
               "From asking for a lease to its first result, in a client that is running.",
               measure_cold, 3s},
    Experiment{"cooling", "When an idle worker turns from hot to warm",
               "Round trips to a worker with the default polling, after it has been idle.",
               measure_cooling, 200ms, Over::each, "pause", Unit::nanoseconds},
    Experiment{"cost", "What calls cost in core-seconds",
               "Round trips, and what `fallow usage` charges for 1,000 of them.", measure_cost, 2s},
    Experiment{"map", "How busy a map of short tasks keeps a worker",
               "A map's time for each task, on one worker.", measure_map, 2s},
    Experiment{"scaling", "A map over ever more workers", "A map's time for each task.",
               measure_scaling, 1s, Over::each, "workers", Unit::number},
    Experiment{"sharing", "Ranks with uneven work on one shared lease",
               "The time until every rank is done. A rank runs a task itself if `try_submit` finds "
               "no worker free.",
               measure_sharing, 3s, Over::best, "workers", Unit::number},
    Experiment{"workloads", "Five real tasks, beside the same code run here",
               "Round trips of tasks whose results are checked.", measure_workloads, 1s},
    Experiment{"offload", "The smallest task that is worth offloading",
               "A worker prices so many options while the client prices as many. It pays where the "
               "ratio is surely below 1.",
               measure_offload, 200ms, Over::each, "options", Unit::number},
    Experiment{
        "peers", "Calls beside Open MPI and gRPC",
        "Round trips between the same two cores, with every byte written and read at both ends.",
        measure_peers, 300ms},
    Experiment{"groups", "Messages and allreduce between workers, beside Open MPI",
               "Two ranks on the same two cores: round trips, and sums of doubles.", measure_groups,
               500ms},
    Experiment{"memory", "Reads and writes of leased memory, beside the bare transport",
               "One access at a time, from the client.", measure_memory, 500ms},
    Experiment{
        "growth", "Ten times the calls, leases and workers",
        "The time and the client's heap for each piece. A ratio of 1 is growth in proportion.",
        measure_growth, 2s, Over::best},
    Experiment{"graphs", "Python's tasks, objects and actors beside Ray and Dask",
               "Each system has a cluster of its own on this machine, and the two take turns. A "
               "task is efficient if half of the workers' time is work.",
               measure_graphs, 1s, Over::none},
    Experiment{"manager", "A manager of its own with 5,000 simulated nodes",
               "Each node has 128 cores and a connection of its own, and shares this machine with "
               "the manager.",
               measure_manager, 3s, Over::none},
};

std::vector<std::string> transports_for(const Experiment& experiment, const Options& options) {
  if (experiment.over == Over::none) return {""};
  if (options.transport != "auto") return {options.transport};
  return split(experiment.over == Over::verbs ? "verbs" : "shm,verbs,tcp,fabric", ',');
}

/// Records it in the report, or throws it again.
void note_failure(const Error& error, const Chapter& chapter, const std::string& transport,
                  bool may_be_missing, Report& report) {
  if (may_be_missing && error.code() == ErrorCode::no_transport) {
    report.skipped[transport] = error.what();
    return;
  }
  // What fails from the start is wrong with the set-up, and would fail them all.
  if (report.chapters.empty() && chapter.results.empty()) throw Error(error);
  report.failed[chapter.name + (transport.empty() ? "" : " over " + transport)] = error.what();
}

}  // namespace

std::span<const Experiment> experiments() { return kExperiments; }

Chapter chapter_named(const std::string& name) {
  const auto* found = std::ranges::find(kExperiments, name, &Experiment::name);
  if (found == kExperiments.end()) return {name, "", "payload", Unit::bytes};
  return {name, found->method, found->x_name, found->x_unit};
}

void carry_out(std::span<const Experiment> chosen, const Options& options, Report& report) {
  BenchRun bench_run(options, report, chosen.front().over != Over::none);
  std::set<std::string> have_worked;
  for (const Experiment& experiment : chosen) {
    Chapter chapter = chapter_named(experiment.name);
    for (const std::string& transport : transports_for(experiment, options)) {
      const bool is_beside_the_point =
          experiment.over == Over::verbs && transport != "verbs" && chosen.size() > 1;
      if (is_beside_the_point) bench_run.skip(experiment.name, "it is only for verbs");
      if (is_beside_the_point || report.skipped.contains(transport) ||
          (experiment.over == Over::best && !chapter.results.empty()))
        continue;
      bench_run.turn_to(chapter, transport, experiment.length);
      try {
        experiment.measure(bench_run);
        have_worked.insert(transport);
      } catch (const Error& error) {
        note_failure(error, chapter, transport,
                     options.transport == "auto" && !have_worked.contains(transport), report);
      }
    }
    if (!chapter.results.empty()) report.chapters.push_back(std::move(chapter));
  }
}

}  // namespace fallow::bench
