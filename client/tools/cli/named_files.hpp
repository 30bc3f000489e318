#pragma once

#include <fallow/client.hpp>
#include <map>
#include <set>

#include "client/tools/cli/shell_names.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::cli {

/// The tool and the files that a command of `fallow run` names, by which a result is known to be
/// still good. Nothing tells an input from an output, so all count as they were when it ended.
class NamedFiles {
 public:
  using Words = std::vector<std::string>;
  struct Fingerprint {
    std::string text{};  ///< Empty if there is no such file.
    std::uint64_t inode = 0;
    std::uint64_t size = 0;
    bool is_folder = false;
    std::string start{};  ///< Its first bytes.
    std::string path{};
  };
  /// By the place of each path in `paths_in`, and then those of the indirect files.
  using State = std::vector<Fingerprint>;

  /// `pattern` is the command with a {} for the line.
  NamedFiles(Words pattern, const LeaseOptions& lease, const std::string& output_folder);

  /// The tool, the line, and what each argument may name: all as paths on this machine.
  [[nodiscard]] Words paths_in(const Words& command) const;
  [[nodiscard]] State state_of(const Words& command) const;
  /// For a command that has just succeeded, and that started after `before`.
  std::string record_of(const Words& command, const State& before);
  bool are_as_recorded(const Words& command, const std::string& record);
  void tell_of_doubts() const;

 private:
  void add_name(const std::string& name);
  void add_indirect(const std::string& word);
  [[nodiscard]] shell::Names names_in(const Words& command) const;
  [[nodiscard]] Words words_of_line(const Words& command) const;
  [[nodiscard]] bool depends_on_line(std::size_t place) const;
  [[nodiscard]] std::string line_in(const Words& command) const;
  [[nodiscard]] std::string outside(const std::string& path) const;
  std::string lasting_text(const State& state, std::size_t place);

  Words pattern_;
  Words names_;  ///< The tool, the line, and all that may name a file: each with a {} for the line.
  /// Programs found in PATH, and files that scripts name for every line. These are the ones that
  /// exist now, so a record names each.
  Words indirect_;
  std::string unknown_;  ///< Says which of a script's files cannot be told.
  bool runs_line_ = false;
  bool runs_lines_script_ = false;
  std::vector<wire::Mount> mounts_;
  std::string setting_;  ///< A digest of the directory, mounts and container.
  std::pair<std::string, std::string> last_tool_;  ///< Its path and fingerprint, and its digest.
  /// The skipped lines whose own files changed while they ran, by the place of the file.
  std::map<std::size_t, Words> changed_meanwhile_;
  std::set<std::size_t> inputs_;  ///< The places of files that some line left alone.
  std::size_t skipped_ = 0;
};

}  // namespace fallow::cli
