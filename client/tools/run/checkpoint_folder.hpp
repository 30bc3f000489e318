#pragma once

#include <array>
#include <optional>
#include <tuple>
#include <vector>

#include "client/tools/run/line_folder.hpp"
#include "client/tools/run/used_files.hpp"
#include "common/base/clock.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/mapping.hpp"

namespace fallow::cli {

/// On a worker: the folder in which one line keeps what its next try needs. It travels as the
/// checkpoint of the running call.
class CheckpointFolder : NonMovable {
 public:
  static constexpr const char* kVariable = "FALLOW_CHECKPOINT_DIR";
  /// The bytes of standard output and of standard error.
  using Printed = std::array<std::uint64_t, 2>;

  /// It starts with what an earlier try has saved.
  CheckpointFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return folder_.path(); }
  /// What the earlier tries had printed by then.
  [[nodiscard]] const Printed& printed_before() const { return printed_before_; }
  /// And the files that they had used.
  [[nodiscard]] const std::vector<ReportedUse>& used_before() const { return used_before_; }
  /// Gives whether it has changed since the last call. Withdraws a copy that proves to be of half a
  /// save.
  [[nodiscard]] bool look();
  [[nodiscard]] bool was_empty() const { return last_seen_.empty(); }

  /// Does nothing if it is as it was last saved, or may be half written. While the line runs, only
  /// its mark can tell that of several files.
  void save(const Printed& printed, const UsedFiles* files, bool has_line_ended);

 private:
  /// A name within the folder, its mode, its size, when it was modified, and where a link leads.
  using Entry = std::tuple<std::string, std::uint32_t, std::uint64_t, std::int64_t, std::string>;
  using Listing = std::vector<Entry>;
  struct Summary {
    std::size_t files = 0;
    /// Times of modification.
    std::int64_t newest = 0;
    std::optional<std::int64_t> marked;
  };

  [[nodiscard]] Listing list() const;
  /// One that is open for writing, or else empty.
  [[nodiscard]] std::string file_being_written() const;
  [[nodiscard]] bool is_being_written() const { return !file_being_written().empty(); }
  [[nodiscard]] bool waits_for_open_file();
  [[nodiscard]] static Summary summarize(const Listing& listing);
  [[nodiscard]] bool is_whole(const Listing& listing, bool is_saved_in_parts);
  void unpack(ByteView archive);

  LineFolder folder_;
  Printed printed_before_{};
  std::vector<ReportedUse> used_before_;
  Listing saved_;
  Listing last_seen_;
  int looks_without_mark_ = 0;
  /// When the line first left a file there. More files may follow, until it saves for a second
  /// time.
  std::optional<std::int64_t> first_written_;
  /// The copy is of one file that was taken for a whole save.
  bool is_copy_unmarked_ = false;
  std::optional<Time> open_since_;
};

}  // namespace fallow::cli
