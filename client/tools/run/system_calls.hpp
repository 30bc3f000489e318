#pragma once

#include <linux/filter.h>

#include <array>
#include <cstdint>
#include <vector>

#include "client/tools/run/file_watch.hpp"

/// The system calls of x86-64 that a FileWatch holds.
namespace fallow::cli {

struct SystemCall {
  pid_t thread = 0;
  long number = 0;
  std::array<std::uint64_t, 6> arguments{};
};

/// A seccomp program that returns `action` for them, and for the first call of a 32-bit program.
std::vector<sock_filter> filter_for_watched_calls(std::uint32_t action);
bool is_watched(long number);
/// The thread must be held, since this reads its memory.
void report_accesses(const SystemCall& call, const FileWatch::Observer& observer);
/// Whether it sets a handler after which an interrupted system call fails with EINTR.
bool sets_interrupting_handler(const SystemCall& call);

}  // namespace fallow::cli
