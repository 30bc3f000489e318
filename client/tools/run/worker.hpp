#pragma once

#include <array>
#include <optional>
#include <tuple>

#include "client/tools/run/file_use.hpp"

/// What `fallow run` and tool.so say to each other. A call takes a number for its line, a limit on
/// CPU time, whether to watch its files, the signal that gives notice of an end, the command,
/// variables for it, its KeptPrograms, and whether it is repeatable.
namespace fallow::cli {

/// With the file's path and, for a listing, the names in the folder.
using ReportedUse = std::tuple<FileUse, std::string, std::vector<std::string>>;

/// Its place among the command's words, its path, when that was last changed, and a copy's path.
using KeptProgram = std::tuple<std::uint32_t, std::string, std::int64_t, std::string>;

/// Of a try, with all the processes that it started.
struct ToolUsage {
  std::int64_t wall_us = 0;
  std::int64_t cpu_us = 0;
  std::int64_t peak_bytes = 0;  ///< Resident in the largest one.
};

struct ToolStart {
  /// How many bytes of each stream to keep from earlier tries.
  std::array<std::uint64_t, 2> kept{};
  std::int64_t unix_ms = 0;
  std::array<char, 72> node{};  ///< The host's name, with a NUL.
};

/// The status as waitpid gives it; the start, if the try has sent no frame; and, if the status is
/// 0, the files that were watched.
using ToolReply = std::tuple<int, std::optional<ToolStart>, ToolUsage, std::vector<ReportedUse>>;

/// What a tool prints comes on the worker's standard output, in frames that start with this.
struct ToolFrame {
  /// `begin` has a ToolStart.
  /// `made` and `removed` have the path of a file that the line is about to change so. `read` has
  /// FileUses, each with a path and a NUL. These tell of a try that may never reply.
  enum class Kind : std::uint32_t { begin, out, errors, made, removed, read, wants_agent };

  std::uint64_t task = 0;
  Kind kind = Kind::begin;
  std::uint32_t size = 0;  ///< Of the bytes that follow. A newline after them ends the frame.
};

}  // namespace fallow::cli
