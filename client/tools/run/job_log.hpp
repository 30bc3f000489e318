#pragma once

#include <optional>

#include "client/tools/run/worker.hpp"
#include "common/base/fd.hpp"

namespace fallow::cli {

/// A CSV file with a row for each item that has ended. docs/run.md has the columns.
class JobLog {
 public:
  struct Entry {
    std::size_t number = 0;
    std::string values{};
    std::string command{};
    int status = 0;                    ///< As a shell gives it.
    std::optional<ToolStart> start{};  ///< Of its last try, if one began.
    std::optional<ToolUsage> usage{};  ///< Unless its worker was stopped or lost.
  };

  /// Refuses a file that has anything but a job log.
  JobLog(std::string path, bool appends);

  void add(const Entry& entry);

 private:
  std::string path_;
  Fd file_;
};

}  // namespace fallow::cli
