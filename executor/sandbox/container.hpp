#pragma once

#include <filesystem>
#include <set>

#include "common/base/process.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::executor {

/// A program in a root of its own, whichever sandbox makes it. It also has /proc and a small /dev.
struct Container {
  /// An Apptainer image that is the root. With none, the root is empty.
  std::string image{};
  std::vector<wire::Mount> mounts{};  ///< In order.
  std::vector<wire::Mount> links{};   ///< Each target is a link, and its source what that holds.
  std::vector<std::string> devices{};
  /// The node's folder that is /tmp. With none, that is in memory.
  std::string scratch{};
  /// Nothing can then be written but in /tmp, /dev/shm and the mounts, where it would be lost.
  bool is_read_only = false;
  /// Folders of /tmp that only stand for the node's, and are read-only too.
  std::set<std::string> sealed{};
  Environment environment{};
  std::vector<std::string> arguments{};

  /// Puts the files of `folder` at the root, read-only, below the mounts that there are so far.
  void stand_on(const std::filesystem::path& folder);
  /// Call it once the mounts are there. `directory` is the caller's.
  void seal(const std::string& directory);
  /// Likewise with the node's programs and libraries.
  void stand_on_node();
};

/// The command that runs it. Without `has_network` it has only a loopback of its own.
Command in_bubblewrap(const Container& container, const std::string& program, bool has_network);
/// These two keep what they need in `bundle`, an empty folder.
Command in_apptainer(const Container& container, const std::string& program,
                     const std::filesystem::path& bundle);
/// Returns the program's status, as a shell would. This process enters a user namespace, and must
/// be a subreaper: it becomes the program's parent. That is root inside, and gets descriptors 3 to
/// `last_fd`.
int run_in_oci_runtime(const Container& container, const std::string& program,
                       const std::filesystem::path& bundle, int last_fd);

/// Enters a new user namespace, in which this process has those ids.
void unshare_as(unsigned uid, unsigned gid, int more_flags = 0);

}  // namespace fallow::executor
