#pragma once

#include <csignal>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

/// What the executor and its launcher say to each other.
namespace fallow::executor::launch {

/// From a prolog that the executor does not answer: every worker is about to be killed, for a job.
inline constexpr int kEvictSignal = SIGUSR1;

/// Comes with two descriptors: the worker's control socket, and the pipe for its output.
struct Start {
  std::uint64_t id = 0;
  std::vector<int> cpus{};  ///< Where it runs until it has a lease. Empty is anywhere.

  void fields(auto& visit) { visit(id, cpus); }
};

struct Kill {
  std::uint64_t id = 0;

  void fields(auto& visit) { visit(id); }
};

struct TrimCache {
  bool is_disk_full = false;  ///< Only what is in use stays.

  void fields(auto& visit) { visit(is_disk_full); }
};

/// Removes a lease's private folders.
struct Wipe {
  std::string folder;

  void fields(auto& visit) { visit(folder); }
};

/// Moves the wipes that are under way; with no CPUs, they get only time that nobody else wants.
struct MoveWipes {
  std::vector<int> cpus;

  void fields(auto& visit) { visit(cpus); }
};

using Order = std::variant<Start, Kill, TrimCache, Wipe, MoveWipes>;

struct Started {
  std::uint64_t id = 0;
  int pid = 0;

  void fields(auto& visit) { visit(id, pid); }
};

/// The process is dead, or never began.
struct Ended {
  std::uint64_t id = 0;
  std::string how;
  int signal = 0;              ///< That killed it, if one did.
  bool out_of_memory = false;  ///< The kernel killed something in its cgroup for lack of it.
  bool was_evicted = false;
  int exit_status = 0;
  std::uint64_t shared_memory = 0;  ///< What it has left in /dev/shm and in System V segments.

  void fields(auto& visit) {
    visit(id, how, signal, out_of_memory, was_evicted, exit_status, shared_memory);
  }
};

/// Follows each Wipe, and at a site each Ended.
struct Wiped {
  std::uint64_t id = 0;

  void fields(auto& visit) { visit(id); }
};

using Event = std::variant<Started, Ended, Wiped>;

}  // namespace fallow::executor::launch
