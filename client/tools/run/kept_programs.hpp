#pragma once

#include "client/tools/run/worker.hpp"
#include "common/base/handle.hpp"

/// A detached batch runs its tool, and its interpreter's script, as they were at its start.
namespace fallow::cli {

/// Copies them into `folder`, and returns what `kept_programs_in` reads. `words` are an item's.
std::string keep_programs(const std::vector<std::string>& command,
                          const std::vector<std::string>& words, const std::string& folder);
std::vector<KeptProgram> kept_programs_in(const std::string& record, const std::string& folder);

/// On a worker, for one line. A program that has changed is replaced in `words` by a copy beside
/// it, where it finds its neighbours as the original did.
class ProgramCopies : NonMovable {
 public:
  ProgramCopies(const std::vector<KeptProgram>& kept, std::vector<std::string>& words);
  ~ProgramCopies();

 private:
  std::vector<std::string> made_;
};

}  // namespace fallow::cli
