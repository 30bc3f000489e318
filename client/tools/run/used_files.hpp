#pragma once

#include <optional>
#include <unordered_map>

#include "client/tools/run/module_searches.hpp"
#include "client/tools/run/worker.hpp"

namespace fallow::cli {

/// Collects what one line does with files, on its worker. Paths have their links resolved, and each
/// link on the way counts as a file that was looked at.
class UsedFiles {
 public:
  using OnName = std::function<void(const std::string& path, bool is_removed)>;

  /// `on_name_changed` is told before the line makes or removes a name, since it may never end.
  /// What is in `own_folder` does not count.
  UsedFiles(const std::vector<std::string>& command, OnName on_name_changed,
            std::string own_folder = "");

  void add(const FileAccess& access);
  /// The files that it has read since the last call.
  std::vector<ReportedUse> take_reads();
  /// For a try that goes on from a checkpoint, with what `so_far` gave when that was saved.
  void go_on_from(std::vector<ReportedUse> uses) { earlier_ = std::move(uses); }
  [[nodiscard]] std::vector<ReportedUse> so_far() const;
  /// Those that it has started afresh, and opened to add to.
  [[nodiscard]] std::vector<std::string> emptied_and_appended() const;
  /// Whether it has done that to one in `own_folder`, which may then be closed and half written.
  [[nodiscard]] bool saves_in_parts() const { return saves_in_parts_; }

 private:
  struct File {
    FileState before{};
    bool is_looked_for = false;  ///< Before any write.
    bool is_read = false;
    bool is_read_first = false;
    bool is_appended = false;
    bool is_updated = false;
    bool is_modified = false;
    bool is_replaced = false;  ///< What it held is gone.
    bool is_removed = false;   ///< And not made again.
    bool is_unsteady = false;
    bool has_new_mode = false;

    [[nodiscard]] bool is_written() const {
      return is_appended || is_updated || is_modified || is_replaced;
    }
  };

  void note(const FileAccess& access);
  void note_write(const std::string& path, const FileAccess& access);
  std::string resolve(std::string_view path, bool follows, int& links);
  /// Null if it does not count.
  File* file_at(const std::string& path);
  void look(const std::string& path);
  void read(const std::string& path);
  void write(const std::string& path, FileAccess::Kind kind);
  void rename(const std::string& from, const std::string& to);
  void list(const std::string& path);
  void lose_sight(const std::string& reason);
  void add_earlier(std::vector<ReportedUse>& uses) const;
  [[nodiscard]] std::optional<FileUse> use_of(const std::string& path, const File& file) const;
  [[nodiscard]] FileUse write_of(const std::string& path, const File& file,
                                 const FileState& after) const;

  std::vector<std::string> command_;
  OnName on_name_changed_;
  std::string own_folder_;
  std::set<std::string> own_emptied_;
  bool saves_in_parts_ = false;
  std::string directory_;
  std::set<std::string> named_;
  std::map<std::string, File> files_;
  std::map<std::string, std::vector<std::string>> listings_;
  std::vector<std::string> new_reads_;
  std::size_t listed_names_ = 0;
  std::unordered_map<std::string, std::string> resolved_folders_;
  /// The Python source that it has looked at last, by the module's name.
  std::unordered_map<std::string, std::string> last_sources_;
  ModuleSearches searches_;
  std::string unseen_;
  std::vector<ReportedUse> earlier_;
};

}  // namespace fallow::cli
