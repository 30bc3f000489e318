#pragma once

#include "benchmarks/bench_run.hpp"

/// Each measures over the run's transport, and adds its results to the run.
namespace fallow::bench {

void measure_latency(BenchRun& bench_run);
void measure_sizes(BenchRun& bench_run);
void measure_bandwidth(BenchRun& bench_run);
void measure_throughput(BenchRun& bench_run);
void measure_instructions(BenchRun& bench_run);
void measure_cold(BenchRun& bench_run);
void measure_cooling(BenchRun& bench_run);
void measure_cost(BenchRun& bench_run);
void measure_map(BenchRun& bench_run);
void measure_scaling(BenchRun& bench_run);
void measure_sharing(BenchRun& bench_run);
void measure_growth(BenchRun& bench_run);
void measure_workloads(BenchRun& bench_run);
void measure_offload(BenchRun& bench_run);
void measure_peers(BenchRun& bench_run);
void measure_groups(BenchRun& bench_run);
void measure_graphs(BenchRun& bench_run);
void measure_memory(BenchRun& bench_run);
void measure_manager(BenchRun& bench_run);

/// The part of `sizes` in which the worker does not exist yet.
void measure_cold_sizes(BenchRun& bench_run, const std::string& name, bool touches_all);

}  // namespace fallow::bench
