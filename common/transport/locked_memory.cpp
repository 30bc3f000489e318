#include "common/transport/locked_memory.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace fallow::transport {
namespace {

std::atomic<Bytes> pinned_for_payloads{0};

bool may_exceed_limit() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0;
}

/// Slurm often hands a job a low soft limit under a high hard one, and raising it is ours to do.
std::optional<Bytes> raise_and_read_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY || may_exceed_limit()) return {};
  return limit.rlim_cur;
}

}  // namespace

std::optional<Bytes> locked_memory_limit() {
  static const std::optional<Bytes> limit = raise_and_read_limit();
  return limit;
}

Level level_within(std::optional<Bytes> limit, int channels) {
  Level level = 0;
  while (limit && level < kTightest &&
         kRingLayouts[level].total_bytes() * static_cast<Bytes>(channels) > *limit / 2) {
    ++level;
  }
  return level;
}

std::string locked_memory_advice() {
  const auto limit = locked_memory_limit();
  return fmt::format(
      "the locked-memory limit is {}. Raise it with `ulimit -l unlimited`; under Slurm, set "
      "PropagateResourceLimitsExcept=MEMLOCK",
      limit ? format_bytes(*limit) : "not in force");
}

LockedShare::~LockedShare() { pinned_for_payloads -= bytes_; }

std::optional<LockedShare> LockedShare::take(Bytes bytes) {
  LockedShare share;
  share.bytes_ = bytes;
  const Bytes total = pinned_for_payloads += bytes;
  const auto limit = locked_memory_limit();
  if (limit && total > *limit / 2) return {};
  return share;
}

}  // namespace fallow::transport
