#pragma once

#include "client/tools/run/use_records.hpp"
#include "common/base/process.hpp"

namespace fallow::cli {

/// Whether a line has appended to a file that is not a log.
bool has_added_rows(const UseRecords::Entry& entry);

/// Decides whether finished lines would give the same again. It examines each file once.
class ResumeCheck {
 public:
  using Entries = std::vector<const UseRecords::Entry*>;

  struct Line {
    Entries entries;
    const Environment* environment = nullptr;
    std::string run;  ///< The same for lines that may have run at the same time.
  };

  explicit ResumeCheck(const UseRecords& records);

  /// First, for every finished line: a file that several of them write is no single one's.
  void add_line(const Line& line);
  /// Why the line must run again, or nothing.
  std::string change_in(const Line& line, const std::vector<std::string>& command);
  /// Says what could not be checked, for the lines that had no change.
  void tell_of_doubts() const;

 private:
  using Entry = UseRecords::Entry;

  struct Users {
    std::size_t writers = 0;
    std::uint64_t least_size = UINT64_MAX;  ///< In which any of them left it.
    bool has_reader = false;
    std::map<const Entry*, std::set<std::string>> writes;  ///< With the runs that have each.
  };
  struct Verdict {
    std::string change{};
    std::string doubt{};
    std::vector<std::string> new_modules{};
    /// Those in which another line made the change, which is then no edit of the user's.
    std::set<std::string> own_runs{};
  };

  const Verdict& verdict_on(const Entry& entry);
  [[nodiscard]] Verdict on_listing(const Entry& entry) const;
  Verdict on_write(const Entry& entry, const FileState& now);
  Verdict on_read(const Entry& entry, const FileState& now);
  Verdict on_variables(const Line& line, const std::string& command);
  std::string change_in_programs(const Entries& entries, const Environment& environment);
  bool code_mentions(const Entry& entry, const std::string& word, bool is_module);

  const UseRecords& records_;
  Environment environment_;
  std::string code_in_variables_;
  std::unordered_map<std::string_view, Users> users_;
  std::unordered_map<std::string_view, bool> is_as_a_writer_left_it_;
  std::unordered_map<const Entry*, Verdict> verdicts_;
  std::map<std::tuple<std::string_view, std::string, bool>, bool> mentions_;
  std::map<std::pair<const Environment*, const Entry*>, bool> is_other_program_;
  /// By the use that each is about, or none.
  std::map<std::optional<Use>, std::pair<std::size_t, std::string>>
      doubts_;  ///< How many lines, and an example.
};

}  // namespace fallow::cli
