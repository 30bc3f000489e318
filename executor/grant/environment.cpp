#include "executor/grant/environment.hpp"

#include <fmt/core.h>

#include <array>
#include <set>
#include <span>

namespace fallow::executor {
namespace {

using namespace std::string_view_literals;

// Prefixes of "NAME=value".
constexpr std::array kCallersOwn{"SLURM_"sv,
                                 "SLURMD_"sv,
                                 "SRUN_"sv,
                                 "SBATCH_"sv,
                                 "SALLOC_"sv,
                                 "PMI_"sv,
                                 "PMIX_"sv,
                                 "OMPI_"sv,
                                 "HYDRA_"sv,
                                 "I_MPI_"sv,
                                 "MPIR_CVAR_"sv,
                                 "PALS_"sv,
                                 "SLINGSHOT_"sv,
                                 "CUDA_VISIBLE_DEVICES="sv,
                                 "ROCR_VISIBLE_DEVICES="sv,
                                 "HIP_VISIBLE_DEVICES="sv,
                                 "GPU_DEVICE_ORDINAL="sv,
                                 "ZE_AFFINITY_MASK="sv,
                                 "GOMP_CPU_AFFINITY="sv,
                                 "KMP_AFFINITY="sv,
                                 "OMP_PLACES="sv};
constexpr std::array kReadAtStart{"LD_"sv, "MALLOC_"sv, "GLIBC_TUNABLES="sv};

constexpr std::array kThreadCounts{"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS",
                                   "BLIS_NUM_THREADS"};
constexpr const char* kLibraryPath = "LD_LIBRARY_PATH";

bool starts_with_any(std::string_view entry, std::span<const std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return entry.starts_with(prefix); });
}

std::set<std::string> read_at_start(const Environment& environment) {
  std::set<std::string> entries;
  for (const std::string& entry : environment) {
    if (starts_with_any(entry, kReadAtStart) && !entry.ends_with('=')) entries.insert(entry);
  }
  return entries;
}

}  // namespace

Environment spare_environment(const Environment& executor) {
  const std::string path = value_of(executor, kLibraryPath);
  if (path.empty()) return {};
  return {fmt::format("{}={}", kLibraryPath, path)};
}

Environment worker_environment(const Environment& caller, const Environment& spare,
                               std::size_t cores) {
  Environment result = caller;
  std::erase_if(result, [](const std::string& entry) {
    // That describes the cluster, and not a job.
    return starts_with_any(entry, kCallersOwn) && !entry.starts_with("SLURM_CONF");
  });
  for (const char* name : kThreadCounts) {
    if (value_of(result, name).empty()) set_variable(result, fmt::format("{}={}", name, cores));
  }
  const std::string ours = value_of(spare, kLibraryPath);
  const std::string theirs = value_of(result, kLibraryPath);
  if (!ours.empty() && ours != theirs) {
    set_variable(result,
                 fmt::format("{}={}{}{}", kLibraryPath, theirs, theirs.empty() ? "" : ":", ours));
  }
  return result;
}

Environment store_environment(const Environment& caller, const Environment& spare) {
  Environment result = spare;
  std::ranges::copy_if(caller, std::back_inserter(result), [](const std::string& entry) {
    return entry.starts_with("FI_") && !entry.starts_with("FI_PROVIDER_PATH=");
  });
  return result;
}

void hide_gpus(Environment& environment) {
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
    set_variable(environment, fmt::format("{}=-1", name));
  }
}

bool needs_fresh_start(const Environment& worker, const Environment& spare) {
  return read_at_start(worker) != read_at_start(spare);
}

}  // namespace fallow::executor
