#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "client/tools/run/resume_check.hpp"

namespace fallow::cli {

/// The output folder of `fallow run`: N.out, N.err and N.status for line N.
class RunFolder {
 public:
  using Words = std::vector<std::string>;

  /// By an index from 0, since a million are too many to hold.
  struct Commands {
    std::size_t count = 0;
    std::function<std::size_t(std::size_t index)> line;  ///< It ascends.
    std::function<Words(std::size_t index)> words;

    [[nodiscard]] std::optional<std::size_t> index_of(std::size_t number) const;
  };

  RunFolder(std::string path, const LeaseOptions& lease);

  [[nodiscard]] std::string path_of(std::size_t line, const char* kind) const;

  /// Makes it this batch's. Returns the indices of the lines that are done: if it `resumes`, those
  /// whose command has succeeded there under any number, with files that have not changed since.
  std::vector<std::size_t> take_over(const Commands& commands, bool resumes);
  /// What `take_over` would return if it resumed. This changes no file, and must be the last use.
  std::vector<std::size_t> look_for_done(const Commands& commands);
  /// Of these lines, which were done, those whose files have changed since.
  std::vector<std::size_t> no_longer_done(const Commands& commands);

  /// Whether the line's files are there, and say that this command has succeeded.
  [[nodiscard]] bool has_succeeded(std::size_t line, const Words& command) const;

  void begin(std::size_t line, const Words& command, bool keeps_output);
  /// For a frame about the files of a line that has begun. Any thread may call it.
  void on_files(const ToolFrame& head, std::string_view bytes);
  void finish(std::size_t line, const Words& command, int status,
              const std::vector<ReportedUse>& uses = {});

 private:
  using ByStatus = std::multimap<std::string, std::size_t>;  ///< Lines, by their N.status.
  using Records = std::map<std::size_t, std::string>;        ///< By line.

  using OldNumbers = std::map<std::size_t, std::size_t>;  ///< Of the lines that are done.

  /// The N of each N.out, N.err and N.status.
  [[nodiscard]] std::set<std::size_t> lines_with_files() const;
  /// In the order of their lines, so that identical lines keep their own results.
  [[nodiscard]] ByStatus read_statuses(const std::set<std::size_t>& lines) const;
  OldNumbers find_done(const Commands& commands, ByStatus by_status, ResumeCheck& check) const;
  /// Returns the digests of the commands that have been tried, and have not succeeded.
  std::set<std::string> forget_unlisted(const Commands& commands, const ByStatus& by_status);
  void refuse_as_input(const Commands& commands, const std::set<std::size_t>& present) const;
  /// Throws if a file still has what the `dropped` lines appended to it.
  void refuse_old_rows(const Records& dropped, const Records& all);
  [[nodiscard]] std::string digest_of_output(std::size_t line) const;
  [[nodiscard]] std::optional<ResumeCheck::Line> line_from(const std::string& record) const;
  [[nodiscard]] ResumeCheck start_check() const;
  /// Why a line that has succeeded must run again, or nothing.
  std::string change_in(std::size_t line, const Words& command, ResumeCheck& check) const;
  /// A line's files, by their names without the endings.
  void move(const std::string& from, const std::string& to) const;
  void renumber(const OldNumbers& old_numbers, const std::set<std::string>& unfinished);

  std::mutex mutex_;  ///< For the next three, while lines run.
  ResultsFolder folder_;
  UseRecords uses_;
  std::map<std::size_t, std::string> running_;  ///< The digest of each line's command.
  std::string run_;          ///< Tells the lines that run now from those that were skipped.
  std::string setting_;      ///< A digest of the directory, mounts and container.
  std::string environment_;  ///< The digest of this command's.
  std::map<std::string, Environment> environments_;  ///< By digest.
  Records records_;
};

}  // namespace fallow::cli
