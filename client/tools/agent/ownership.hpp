#pragma once

#include "client/agent/state_folder.hpp"
#include "common/base/fd.hpp"

namespace fallow::agent {

/// This process's claim on the state folder. It needs no lock of the file system's: owners are
/// numbered, `link` gives each number to one process, and each removes its forerunner's file.
class Ownership : NonMovable {
 public:
  /// Null if the folder has an owner that lives. `self` says how to reach us.
  static std::unique_ptr<Ownership> claim(const StateFolder& folder, Owner self);

  Ownership(StateFolder folder, Owner self, const Owner& before);

  [[nodiscard]] const Owner& self() const { return self_; }
  /// It goes when we are replaced.
  [[nodiscard]] const std::string& path() const { return path_; }
  /// Returns the folder of the journal, which no earlier owner can then write.
  [[nodiscard]] std::string take_journal() const;
  /// Ends the process if we have been replaced. What was written before it returns is in the
  /// journal of any later owner.
  void check() const;
  /// Ends the process, so that the next owner need not wait.
  [[noreturn]] void release_and_exit(int status) const;

 private:
  StateFolder folder_;
  Owner self_;
  std::string path_;
  std::optional<std::uint64_t> exited_generation_;
};

}  // namespace fallow::agent
