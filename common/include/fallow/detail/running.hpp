#pragma once

#include <fallow/function.h>

#include <utility>

namespace fallow::detail {

/// Marks the call of a lambda or a typed function, which is not handed one.
struct __attribute__((visibility("default"))) Running {
  explicit Running(fallow_call* new_call) : outer(std::exchange(call, new_call)) {}
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { call = outer; }

  fallow_call* outer;  ///< Set if a task waits for this call.
  static inline fallow_call* call = nullptr;
};

}  // namespace fallow::detail
