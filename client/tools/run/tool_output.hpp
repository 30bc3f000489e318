#pragma once

#include <fcntl.h>

#include <fallow/error.hpp>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "client/tools/run/worker.hpp"
#include "common/base/fd.hpp"

namespace fallow::cli {

/// Writes what tools print to their files, as it arrives. Thread-safe.
class ToolOutput {
 public:
  using PathOf = std::function<std::string(std::uint64_t task, ToolFrame::Kind kind)>;
  /// Takes the frames that have neither output nor a start.
  using OnFiles = std::function<void(const ToolFrame& head, std::string_view bytes)>;
  using Held = std::map<ToolFrame::Kind, std::string>;

  struct Ended {
    Held held;  ///< Each stream that has no file.
    std::optional<ToolStart> start;
  };

  static constexpr std::array kStreams{ToolFrame::Kind::out, ToolFrame::Kind::errors};

  /// Up to `room` bytes in all are held in memory, and need no file. Files are made with `mode`.
  ToolOutput(PathOf path_of, OnFiles on_files, std::size_t room, unsigned mode)
      : path_of_(std::move(path_of)), on_files_(std::move(on_files)), room_(room), mode_(mode) {}

  /// Takes more of a worker's standard output.
  void add(std::uint64_t worker, std::string_view bytes);
  /// For a try that has ended with no frame.
  void begin(std::uint64_t task, const ToolStart& start);
  /// Closes a task's files. Throws if any was not written.
  Ended finish(std::uint64_t task);

  // For output that must outlast this process.

  /// Before a task starts from a checkpoint that an earlier process has stored.
  void go_on_with_files(std::uint64_t task);
  /// Moves what the tasks that were running at the last call have printed to their files, and
  /// returns those that have any.
  std::vector<std::uint64_t> publish();
  /// A task's files, if so many bytes of each stream are in them.
  std::optional<std::vector<std::string>> files_with(std::uint64_t task,
                                                     const std::array<std::uint64_t, 2>& sizes);

 private:
  struct Files {
    std::uint64_t worker = 0;  ///< Of the latest try.
    std::optional<ToolStart> start{};
    std::map<ToolFrame::Kind, Fd> streams{};
    Held held{{ToolFrame::Kind::out, ""}, {ToolFrame::Kind::errors, ""}};
    std::optional<Error> failure{};
    bool is_long = false;
  };

  void on_frame(std::uint64_t worker, const ToolFrame& head, std::string_view bytes);

  /// Returns the stream's file, which from then on has all of it.
  const Fd& spill(std::uint64_t task, Files& files, ToolFrame::Kind kind, int flags = O_TRUNC);

  PathOf path_of_;
  OnFiles on_files_;
  std::size_t room_;
  unsigned mode_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::string> unread_;  ///< The start of a frame, by worker.
  std::map<std::uint64_t, Files> tasks_;
};

}  // namespace fallow::cli
