#pragma once

#include <filesystem>

#include "common/base/fd.hpp"
#include "common/base/handle.hpp"

namespace fallow::cli {

/// A temporary folder of one line's. A worker that is killed cannot remove it, so the first that
/// each worker makes removes those of this machine that nobody has locked.
class LineFolder : NonMovable {
 public:
  explicit LineFolder(const std::filesystem::path& parent);
  ~LineFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  Fd lock_;
};

}  // namespace fallow::cli
