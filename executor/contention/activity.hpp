#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <vector>

#include "common/base/units.hpp"

/// What the kernel's statistics say of the use of cores and of memory.
namespace fallow::executor {

/// Tells the CPUs on which a job computes from those on which it waits.
class CpuActivity {
 public:
  /// Those of `cpus` that were busy for a quarter of the time since the last call. One that it was
  /// not given then counts as busy.
  std::set<int> busy_among(const std::set<int>& cpus);

 private:
  struct Ticks {
    std::uint64_t idle = 0;
    std::uint64_t all = 0;
    bool is_busy = true;
  };

  std::map<int, Ticks> last_;
};

/// Starts the count of `touched_memory`. Both take time in proportion to the resident memory.
void clear_touched_memory(const std::vector<pid_t>& processes);

struct TouchedMemory {
  Bytes surely = 0;
  /// The TLB can keep a huge page for good, and the processor then never marks it as touched.
  Bytes in_huge_pages = 0;
};
TouchedMemory touched_memory(const std::vector<pid_t>& processes);

}  // namespace fallow::executor
