#pragma once

#include <fallow/function.h>

namespace fallow::detail {

/// Marks the call of a lambda or a typed function, which is not handed one.
struct __attribute__((visibility("default"))) Running {
  explicit Running(fallow_call* new_call) { call = new_call; }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { call = nullptr; }

  static inline fallow_call* call = nullptr;
};

}  // namespace fallow::detail
