#pragma once

#include <cstdint>
#include <string>
#include <variant>

/// What the executor and its launcher say to each other.
namespace fallow::executor::launch {

/// Comes with two descriptors: the worker's control socket, and the pipe for its output.
struct Start {
  std::uint64_t id = 0;

  void fields(auto& visit) { visit(id); }
};

struct Kill {
  std::uint64_t id = 0;

  void fields(auto& visit) { visit(id); }
};

using Order = std::variant<Start, Kill>;

struct Started {
  std::uint64_t id = 0;
  int pid = 0;

  void fields(auto& visit) { visit(id, pid); }
};

/// The process is dead, or never began.
struct Ended {
  std::uint64_t id = 0;
  std::string how;
  bool by_sigkill = false;
  bool out_of_memory = false;  ///< The kernel killed something in its cgroup for lack of it.

  void fields(auto& visit) { visit(id, how, by_sigkill, out_of_memory); }
};

using Event = std::variant<Started, Ended>;

}  // namespace fallow::executor::launch
