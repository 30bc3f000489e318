#pragma once

#include "benchmarks/bench_run.hpp"

namespace fallow::bench {

struct Experiment {
  /// Which transports it runs over, unless the user names one.
  enum class Over { each, best, verbs, none };

  const char* name;
  const char* purpose;  ///< For the help.
  const char* method;   ///< For the report.
  void (*measure)(BenchRun&);
  Duration length;  ///< For each case.
  Over over = Over::each;
  const char* x_name = "payload";
  Unit x_unit = Unit::bytes;
};

std::span<const Experiment> experiments();

/// It has no results yet. An experiment of another release gets its name alone.
Chapter chapter_named(const std::string& name);

/// One that fails leaves what it had found, and why it failed, in the report.
void carry_out(std::span<const Experiment> chosen, const Options& options, Report& report);

}  // namespace fallow::bench
