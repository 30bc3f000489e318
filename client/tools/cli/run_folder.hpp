#pragma once

#include <vector>

#include "client/tools/cli/named_files.hpp"
#include "client/tools/cli/results_folder.hpp"

namespace fallow::cli {

/// The output folder of `fallow run`: N.out, N.err and N.status for line N.
class RunFolder {
 public:
  using Words = std::vector<std::string>;

  RunFolder(std::string path, NamedFiles files)
      : folder_(std::move(path), false), files_(std::move(files)) {}

  [[nodiscard]] std::string path_of(std::size_t line, const char* kind) const;

  /// Makes it this batch's, whose commands these are, by line. Returns the lines that are done: if
  /// it `resumes`, those whose command has succeeded there under any number.
  std::vector<std::size_t> take_over(const std::map<std::size_t, Words>& commands, bool resumes);
  void begin(std::size_t line, const Words& command);
  void finish(std::size_t line, const Words& command, int status);

 private:
  void refuse_as_input(const Words& command) const;
  [[nodiscard]] std::string sizes_of(std::size_t line) const;
  bool is_still_done(std::size_t line, const Words& command);
  /// A line's files, by their names without the endings.
  void move(const std::string& from, const std::string& to) const;
  void renumber(const std::map<std::size_t, std::size_t>& old_numbers);

  ResultsFolder folder_;
  NamedFiles files_;
  std::map<std::size_t, NamedFiles::State> running_;
};

}  // namespace fallow::cli
