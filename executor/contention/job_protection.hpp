#pragma once

#include <set>

#include "common/base/handle.hpp"

namespace fallow::executor {

/// Keeps workers from slowing the jobs that share their caches and memory channels.
class JobProtection : NonMovable {
 public:
  virtual ~JobProtection() = default;

  /// For `fallow nodes`.
  [[nodiscard]] virtual const char* method() const = 0;
  /// Call it when the jobs or the workers have changed. It takes positions among the lent cores.
  virtual void review(const std::set<unsigned>& job_cores) = 0;
};

}  // namespace fallow::executor
