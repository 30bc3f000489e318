#pragma once

#include <map>

#include "common/base/fd.hpp"

namespace fallow::cli {

/// A batch's output folder, with the record of what has made each result there.
/// docs/map.md has the format.
class ResultsFolder {
 public:
  /// Makes it if it is not there, and throws unless it can be written. Batches that only add
  /// results under names of their own may share it.
  ResultsFolder(std::string path, bool is_shared);

  [[nodiscard]] std::string path_of(std::string_view name) const;
  [[nodiscard]] std::string path_of_records() const;
  /// Whether an earlier batch has left a record. Those of Fallow 0.4 have not.
  [[nodiscard]] bool has_records() const { return had_file_; }
  /// By result. An empty one is of a result that was begun, or that failed.
  [[nodiscard]] const std::map<std::string, std::string>& records() const { return records_; }

  void record(const std::string& result, const std::string& origin);
  /// Replaces all records at once.
  void replace_records(std::map<std::string, std::string> records);

  /// Moves a file that is not this batch's out of sight, if it is there. It deletes nothing.
  void set_aside(const std::string& name);
  /// Says how many there were.
  void tell_of_set_aside();

 private:
  void open_file();

  std::string path_;
  Fd lock_;
  bool had_file_ = false;
  std::map<std::string, std::string> records_;
  Fd file_;
  std::size_t set_aside_ = 0;
};

}  // namespace fallow::cli
