#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fallow::executor {

/// A worker in a sandbox. It is the node's program, and runs among the image's libraries.
///
/// Either side may have the newer C library, and the same for C++. Each runs what was built for an
/// older one, so the worker starts with the node's and, if it finds a newer, starts again with
/// that.
struct SandboxedLaunch {
  std::string kit{};
  std::string image{};  ///< Empty if the code is a library.
  std::string code{};   ///< The folder that has the image's library.
  unsigned uid = 0;
  unsigned gid = 0;
  int parent = 0;  ///< Set if that process is to adopt this one.
  /// What this process was started with.
  std::string library_path{};

  /// Nothing unless they are those of a command from here.
  static std::optional<SandboxedLaunch> from_arguments(const std::vector<std::string>& arguments);

  /// The kit is at `kit_outside` until the sandbox has been entered.
  [[nodiscard]] std::vector<std::string> first_command(const std::string& kit_outside,
                                                       const std::string& images_path) const;
  /// A worker dies with its parent, so it must not begin under one that is about to exit.
  void await_parent() const;
  /// Returns once the process has the right libraries and user. Throws if it cannot have.
  void settle() const;
};

}  // namespace fallow::executor
