#pragma once

#include <sys/types.h>

#include <cerrno>
#include <map>
#include <string>

#include "common/base/fd.hpp"

namespace fallow::wasm {

/// What a system call has answered, or would have.
struct Errno {
  int number;
};

/// Passes a system call's result through, or throws an Errno.
template <class Result>
Result checked(Result result) {
  if (result < 0) throw Errno{errno};  // NOLINT(hicpp-exception-baseclass)
  return result;
}

/// An entry of a folder, which need not exist. Whatever uses it must follow no link.
struct DirEntry {
  Fd folder;
  std::string name;  ///< It has no slash, and is not "..".
  bool is_read_only = false;

  void check_writable() const;
};

/// The folders that a module has been granted, and the way from them to a file.
class Folders {
 public:
  /// What is found in or through this folder is read-only or not, whichever way leads to it.
  void mark(int folder, bool is_read_only);
  /// `otherwise`, unless the folder has a mark.
  [[nodiscard]] bool is_read_only(int folder, bool otherwise) const;

  /// Throws EBUSY if the entry is a folder that has a mark, as Linux does for a mount point.
  void check_movable(const DirEntry& place) const;

  /// Walks `path` a step at a time, since the kernel can do that safely only from Linux 5.6.
  /// Throws EACCES if it, or a link on it, would leave `start`.
  [[nodiscard]] DirEntry find(int start, bool is_start_read_only, std::string_view path,
                              bool follows_last_link) const;

 private:
  std::map<std::pair<dev_t, ino_t>, bool> marks_;
};

/// Throws unless it is a symbolic link.
std::string read_link(int folder, const std::string& name);

}  // namespace fallow::wasm
