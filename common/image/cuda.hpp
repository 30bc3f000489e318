#pragma once

#include <optional>
#include <set>

#include "common/image/needs.hpp"

namespace fallow::image {

bool is_cuda_need(std::string_view need);

/// What a library has for NVIDIA's GPUs. With nothing set, it is to be built by the node's nvcc.
struct CudaCode {
  std::vector<unsigned> runtime{};
  /// As "80" or "90a": what it has machine code for, and PTX.
  std::set<std::string> machine_code{};
  std::set<std::string> ptx{};
  /// If it is empty, that of the runtime's release.
  std::vector<unsigned> ptx_version{};

  /// "cuda 12.4 sm_80 compute_90 ptx_8.4".
  static CudaCode parse(const std::string& need);
  /// Reads a library's section .nv_fatbin.
  static CudaCode in_fatbins(std::string_view section);

  [[nodiscard]] std::string as_need() const;
  /// Why it cannot run on every GPU of the node; empty if it can.
  [[nodiscard]] std::string why_not_on(const Features& features) const;
};

}  // namespace fallow::image
