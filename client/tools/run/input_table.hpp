#pragma once

#include <map>
#include <optional>

#include "client/tools/run/rows.hpp"

namespace fallow::cli {

/// What is left out is found from the file and the command, or refused if that would be a guess.
struct TableOptions {
  std::optional<bool> has_header{};
  std::optional<char> separator{};
};

/// A CSV or TSV file as a spreadsheet saves it, or as someone has typed it.
struct InputTable {
  std::vector<std::string> names;  ///< Empty with no header.
  Rows rows;                       ///< Numbered from 1.
  /// Why a column cannot be used, which matters only if the command uses it.
  std::map<std::size_t, std::string> faults;
};

/// `mentioned` are the words that the command may mean as names of columns.
InputTable parse_table(std::string_view bytes, const std::string& path, const TableOptions& options,
                       const std::vector<std::string>& mentioned);

}  // namespace fallow::cli
