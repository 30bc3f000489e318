#pragma once

#include <cstdint>

/// What `fallow run` and tool.so say to each other. A call takes a number for its line, a limit on
/// CPU time and the command, and replies with the status as waitpid gives it.
namespace fallow::cli {

/// What a tool prints comes on the worker's standard output, in frames that start with this.
struct ToolFrame {
  enum class Kind : std::uint32_t { begin, out, errors };

  std::uint64_t task = 0;
  Kind kind = Kind::begin;
  std::uint32_t size = 0;  ///< Of the bytes that follow. A newline after them ends the frame.
};

}  // namespace fallow::cli
