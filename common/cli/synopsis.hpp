#pragma once

#include <list>
#include <span>
#include <string>
#include <vector>

namespace fallow {

/// A command as it was declared, from which its man page, its reference and its completions are
/// made.
struct Synopsis {
  struct Option {
    std::string names;  ///< "-w,--nodes", or a positional's name.
    std::string type;   ///< Empty for a flag.
    std::string help;
  };

  std::string name;
  std::string purpose;
  std::string footer{};
  std::vector<Option> options{};
  std::list<Synopsis> commands{};

  [[nodiscard]] std::string man_page() const;
  /// Sections of the manual, for this command and those below it.
  [[nodiscard]] std::string markdown(const std::string& parent = "") const;
  /// The options or commands that may stand in place of the last of `words`. With none, a file may.
  [[nodiscard]] std::vector<std::string> completions(std::span<const std::string> words) const;
};

}  // namespace fallow
