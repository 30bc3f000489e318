#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "common/base/handle.hpp"

namespace fallow {

/// The CPUs that the calling thread may run on.
std::vector<int> allowed_cpus();

/// Confines the calling thread, and what it starts from now on, to `cpus`.
void pin_to(const std::vector<int>& cpus);
/// The same for each thread of another process, as far as the system allows it.
void move_process(pid_t pid, const std::vector<int>& cpus);

/// Confines the calling thread to `cpus` while it lives. Throws if it cannot.
class ScopedAffinity : NonMovable {
 public:
  explicit ScopedAffinity(const std::vector<int>& cpus) { pin_to(cpus); }
  ~ScopedAffinity();

 private:
  std::vector<int> before_ = allowed_cpus();
};

/// "0-3,8". The list must be in order.
std::string format_cpus(const std::vector<int>& cpus);

}  // namespace fallow
