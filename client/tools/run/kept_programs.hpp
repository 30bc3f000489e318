#pragma once

#include "client/tools/run/worker.hpp"
#include "common/base/datetime.hpp"
#include "common/base/handle.hpp"

/// A detached batch runs its tool, and its interpreter's script, as they were at its start.
namespace fallow::cli {

/// Copies them into `folder`, and returns what `kept_programs_in` reads. `words` are an item's.
std::string keep_programs(const std::vector<std::string>& command,
                          const std::vector<std::string>& words, const std::string& folder);
std::vector<KeptProgram> kept_programs_in(const std::string& record, const std::string& folder);
/// Once a batch's lines have ended. A worker that was killed has left its `ProgramCopies`.
void remove_copies_beside(const std::vector<KeptProgram>& kept);

/// On a worker, for one line. A program that has changed is replaced in `words` by a copy beside
/// it, where it finds its neighbours as the original did.
class ProgramCopies : NonMovable {
 public:
  ProgramCopies(const std::vector<KeptProgram>& kept, std::vector<std::string>& words);
  ~ProgramCopies();

  /// The path of a program that may have changed under the line, or nothing.
  [[nodiscard]] std::string edited_meanwhile() const;

 private:
  struct Original {
    std::string path;
    std::string copy;
    std::int64_t changed = 0;
    std::uint64_t inode = 0;
    bool is_read_slowly = false;  ///< A shell reads each command as it comes to it.
  };

  Time began_ = Clock::now();
  std::int64_t began_ms_ = unix_milliseconds();
  std::vector<Original> originals_;
  std::vector<std::string> made_;
};

}  // namespace fallow::cli
