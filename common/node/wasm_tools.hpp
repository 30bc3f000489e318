#pragma once

#include "common/base/process.hpp"

namespace fallow::node {

/// What compiles a Wasm module for this machine, besides a C compiler. Each is empty if it is
/// lacking.
struct WasmTools {
  /// $WASM2C; or the first in PATH, or else beside our programs, that is new enough for SIMD.
  std::string wasm2c{};
  /// Where that release of wabt is installed.
  std::string prefix{};
  /// The folder of headers that has SIMDe.
  std::string simde{};

  static WasmTools find(const Environment& environment);
};

/// What to install, on a machine that lacks those features of `cc`, `simde` and `wasm2c`.
std::string how_to_get(const std::vector<std::string>& features);

}  // namespace fallow::node
