#pragma once

#include <vector>

#include "client/cli/results_folder.hpp"

namespace fallow::cli {

/// The output folder of `fallow run`: N.out, N.err and N.status for line N.
class RunFolder {
 public:
  using Words = std::vector<std::string>;

  explicit RunFolder(std::string path) : folder_(std::move(path)) {}

  [[nodiscard]] std::string path_of(std::size_t line, const char* kind) const;

  /// Makes it this batch's, whose commands these are, by line. Returns the lines that are done: if
  /// it `resumes`, those whose command has succeeded there under any number.
  std::vector<std::size_t> take_over(const std::map<std::size_t, Words>& commands, bool resumes);
  void begin(std::size_t line, const Words& command);
  void finish(std::size_t line, const Words& command, int status);

 private:
  using Fingerprints = std::map<std::string, std::string>;

  bool has_same_files(std::size_t line, const Words& command);
  void renumber(const std::map<std::size_t, std::size_t>& old_numbers);
  Fingerprints fingerprints_of(const Words& command);

  ResultsFolder folder_;
  std::map<std::size_t, Fingerprints> running_;
  std::pair<std::string, std::string> last_tool_;  ///< Its size and time, and its digest.
};

}  // namespace fallow::cli
