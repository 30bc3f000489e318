#pragma once

#include "benchmarks/bench_run.hpp"

/// Each measures over the study's transport, and adds its results to the study.
namespace fallow::bench {

void measure_latency(Study& study);
void measure_sizes(Study& study);
void measure_bandwidth(Study& study);
void measure_throughput(Study& study);
void measure_instructions(Study& study);
void measure_cold(Study& study);
void measure_cooling(Study& study);
void measure_cost(Study& study);
void measure_map(Study& study);
void measure_scaling(Study& study);
void measure_growth(Study& study);
void measure_workloads(Study& study);
void measure_offload(Study& study);
void measure_peers(Study& study);
void measure_groups(Study& study);
void measure_memory(Study& study);
void measure_manager(Study& study);

/// The part of `sizes` in which the worker does not exist yet.
void measure_cold_sizes(Study& study, const std::string& name, bool touches_all);

}  // namespace fallow::bench
