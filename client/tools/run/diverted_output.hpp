#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "client/tools/run/used_files.hpp"

namespace fallow::cli {

struct OpenFile {
  pid_t pid = 0;
  std::string number;
  std::string target;  ///< A path, or such as "pipe:[7]".
  bool is_for_writing = false;
};

/// On a worker: the descriptors of all the processes that it has started.
std::vector<OpenFile> open_files_of_line();

/// Finds output of a line that its next try would lose: what it pipes into another of its
/// processes, and files that it writes from their start. Such a line cannot go on from its folder.
class DivertedOutput {
 public:
  /// `has_saved` says that the folder has changed since the last look. With `is_ending`, the tool
  /// may save and exit before the next one. `files` may be null.
  void look(const std::string& folder, const UsedFiles* files, bool has_saved, bool is_ending);
  [[nodiscard]] bool allows_saving() const { return !is_lost_ && places_.empty(); }

 private:
  /// How to speak of each, by its target.
  std::map<std::string, std::string> places_;
  bool was_ending_ = false;
  /// The tool has saved while one was in use. A script's brief pipes only put a copy off.
  bool is_lost_ = false;
};

}  // namespace fallow::cli
