#pragma once

#include <filesystem>
#include <functional>

#include "common/base/fd.hpp"
#include "common/base/units.hpp"

namespace fallow::executor {

/// One user's unpacked layers and builds on this node. Only processes of that user open it, any
/// number at once.
///
/// An entry is a folder, which is made under another name and then renamed, so it is whole or
/// absent. Whoever uses it holds a shared lock on it. Keys cover the boot, so nothing needs
/// syncing. One that has lost a file since, as to systemd-tmpfiles, counts as absent.
class ImageCache {
 public:
  /// Makes the folder if there is none. Throws unless it is ours alone.
  explicit ImageCache(std::filesystem::path folder);

  [[nodiscard]] std::filesystem::path files_of(const std::string& key) const;
  /// Keeps the entry for as long as the descriptor is open. Nothing if there is no such entry.
  [[nodiscard]] Fd hold(const std::string& key) const;

  /// Holds the entry, after having `fill` make its files if nobody else has. While another process
  /// is doing that, `on_waiting` runs now and then. On a full disk it
  /// drops the entries that nobody holds. Throws if it takes more than `limit`.
  Fd provide(const std::string& key, Bytes limit,
             const std::function<void(const std::filesystem::path&)>& fill,
             const std::function<void()>& on_waiting) const;

  /// An empty folder that lasts for as long as the descriptor is open.
  [[nodiscard]] std::pair<std::filesystem::path, Fd> make_temporary() const;

  /// Removes what was left half made, and then the entries that were used longest ago, until the
  /// rest fit `budget` or are all held. Returns the size of the rest.
  [[nodiscard]] Bytes trim(Bytes budget) const;

 private:
  Fd make_entry(const std::string& key, Bytes limit,
                const std::function<void(const std::filesystem::path&)>& fill,
                bool& is_disk_full) const;

  std::filesystem::path folder_;
};

}  // namespace fallow::executor
