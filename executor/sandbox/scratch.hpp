#pragma once

#include <filesystem>

#include "common/base/fd.hpp"
#include "common/base/users.hpp"

namespace fallow::executor {

/// The folder, root's own, in which each worker gets one of its user's, and each lease one for its
/// /tmp. Workers make them and
/// the launcher's children wipe them, so a file system that hangs holds up no daemon.
///
/// One that is default-constructed has none.
class ScratchFolders {
 public:
  static constexpr const char* kCachePrefix = "images-";

  ScratchFolders() = default;
  /// Throws unless `base` is root's alone, and no other executor is using it.
  explicit ScratchFolders(const std::filesystem::path& base);

  [[nodiscard]] bool exist() const { return !base_.empty(); }
  /// Empty if there are none.
  [[nodiscard]] std::string path_for(std::uint64_t id) const;
  /// A user's images, which outlast their workers.
  [[nodiscard]] std::string cache_for(UserId user) const {
    return base_ / (kCachePrefix + std::to_string(user));
  }
  [[nodiscard]] const std::filesystem::path& base() const { return base_; }

  // These fork, and may block.
  static void wipe(const std::filesystem::path& folder);
  void wipe_earlier_runs() const { wipe_runs(false); }
  /// Never another's: the next executor may be running already.
  void wipe_this_run() const { wipe_runs(true); }

 private:
  void wipe_runs(bool ours) const;

  std::filesystem::path base_;
  std::string run_;
  Fd lock_;
};

}  // namespace fallow::executor
