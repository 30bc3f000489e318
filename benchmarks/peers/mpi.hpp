#pragma once

#include "benchmarks/bench_run.hpp"
#include "benchmarks/measure/ranks.hpp"
#include "client/tools/cli/coprocess.hpp"

namespace fallow::bench {

/// Two ranks of Open MPI, which sleep between runs.
class Mpi : NonMovable {
 public:
  /// Fallow's workers must be asleep while the ranks have their cores.
  static constexpr Duration kWorkersHotFor = 1ms;

  struct Placement {
    std::string node;
    int cpu = 0;
  };

  /// They use the same kind of wire as `worker`, which is at `place`.
  Mpi(BenchRun& bench_run, const Place& place, const WorkerInfo& worker,
      const std::array<Placement, 2>& placements);

  [[nodiscard]] const std::string& name() const { return name_; }
  Run run(const Drill& drill);

 private:
  std::string hear(const char* mark);

  std::string name_;
  Fd complaints_ = make_memfd("mpirun");
  Command command_;
  std::optional<Coprocess> ranks_;
};

}  // namespace fallow::bench
