#pragma once

#include "client/tools/run/command_template.hpp"
#include "client/tools/run/input_table.hpp"

namespace fallow::cli {

/// What the command line of `fallow run` says about its items.
struct ItemOptions {
  struct Source {
    enum class Kind { lines, commands, table, array, values };

    Kind kind = Kind::lines;
    std::string argument{};  ///< Of the option. For the first three kinds, a path or "-".
  };

  std::vector<Source> sources{};  ///< In their order. The last varies fastest.
  std::vector<std::string> command{};
  TableOptions table{};
  std::string placeholder{};  ///< In place of {}.
  bool omits_values = false;  ///< From a command that has no placeholder.
};

/// The bytes of the input files, by their paths as given.
using InputContents = std::map<std::string, std::string>;

/// All the reading that the items need. It first refuses options that do not fit together.
InputContents read_inputs(const ItemOptions& options);

/// The commands of a batch, by an index from 0. Each is made when it is asked for, with no I/O.
class Items {
 public:
  using Words = std::vector<std::string>;

  Items(const ItemOptions& options, const InputContents& contents);

  [[nodiscard]] std::size_t count() const { return count_; }
  /// The N of N.out. It ascends with the index.
  [[nodiscard]] std::size_t number(std::size_t index) const;
  [[nodiscard]] Words words(std::size_t index) const;
  /// Each as NAME=VALUE.
  [[nodiscard]] Words variables(std::size_t index) const;
  /// Its values, on one line.
  [[nodiscard]] std::string tag(std::size_t index) const;
  /// For messages.
  [[nodiscard]] std::string name(std::size_t index) const;
  /// The %N of an array, or 0.
  [[nodiscard]] int most_at_once() const { return most_at_once_; }

 private:
  using Kind = ItemOptions::Source::Kind;

  void add_array(const std::string& text, std::size_t column);
  [[nodiscard]] Words values(std::size_t index) const;

  std::vector<Rows> sources_;
  std::optional<Kind> only_kind_;  ///< Nothing for a product.
  std::optional<std::size_t> array_column_;
  std::size_t count_ = 1;
  int most_at_once_ = 0;
  CommandTemplate command_;
};

}  // namespace fallow::cli
