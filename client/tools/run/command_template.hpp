#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fallow::cli {

/// As a shell would take it.
std::string shell_command(std::vector<std::string> words);

/// A command with placeholders. docs/run.md has the rules.
class CommandTemplate {
 public:
  using Words = std::vector<std::string>;

  struct Syntax {
    /// One for each value of an item. Those that have no name are empty.
    Words names{};
    bool has_table = false;
    /// With one plain list, `{1}` and `{{}}` are no placeholders: commands have them for regexes.
    bool is_one_list = false;
    /// In place of `{}`. Nothing else is then replaced.
    std::string only{};
    bool appends = true;
  };

  /// What `command` may mean as names of columns.
  static Words names_in(const Words& command);

  CommandTemplate() = default;
  /// Throws for a column that there is not.
  CommandTemplate(const Words& command, Syntax syntax);

  [[nodiscard]] bool uses(std::size_t column) const;
  [[nodiscard]] Words fill(const Words& values, std::size_t sequence) const;

 private:
  struct Piece {
    enum class Kind { text, sequence, all, column };

    Kind kind = Kind::text;
    std::string text{};  ///< For a value, which part of the path: "", ".", "/", "//" or "/.".
    std::size_t column = 0;
  };
  using Pieces = std::vector<Piece>;

  [[nodiscard]] Pieces parse(std::string_view word) const;
  [[nodiscard]] std::optional<Piece> placeholder(std::string_view inside) const;
  [[nodiscard]] std::optional<std::size_t> column_for(std::string_view name) const;
  [[nodiscard]] bool is_meant_as_column(std::string_view inside) const;
  [[noreturn]] void refuse(std::string_view inside) const;

  Syntax syntax_;
  std::vector<Pieces> words_;
};

}  // namespace fallow::cli
