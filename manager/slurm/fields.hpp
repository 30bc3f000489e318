#pragma once

#include <map>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::manager::slurm {

/// The KEY=value words of a record. The first of each key counts, since free text comes late. It
/// points into the text that it is given.
class Fields {
 public:
  explicit Fields(std::string_view line = {}) { add(line); }

  void add(std::string_view line) {
    while (!line.empty()) {
      const std::string_view word = line.substr(0, line.find(' '));
      line.remove_prefix(std::min(line.size(), word.size() + 1));
      if (const std::size_t equals = word.find('='); equals != std::string_view::npos)
        values_.emplace(word.substr(0, equals), word.substr(equals + 1));
    }
  }

  [[nodiscard]] bool has(std::string_view key) const { return values_.contains(key); }
  [[nodiscard]] std::string_view text_or(std::string_view key, std::string_view otherwise) const {
    return has(key) ? values_.at(key) : otherwise;
  }
  [[nodiscard]] std::string_view text(std::string_view key) const {
    if (!has(key)) fail(ErrorCode::protocol, "Slurm printed a record without {}", key);
    return values_.at(key);
  }
  template <class Number>
  [[nodiscard]] Number number(std::string_view key) const {
    if (const auto value = to_number<Number>(text(key))) return *value;
    fail(ErrorCode::protocol, "Slurm printed {} as {}", key, quote(text(key)));
  }

 private:
  std::map<std::string_view, std::string_view> values_;
};

/// The lines that are not blank, without their indentation.
inline std::vector<std::string_view> lines_in(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (!trim(line).empty()) lines.push_back(trim(line));
  }
  return lines;
}

/// The number in "ann(4001)".
inline std::optional<std::uint32_t> number_in_brackets(std::string_view text) {
  if (!text.ends_with(')')) return {};
  text.remove_suffix(1);
  return to_number<std::uint32_t>(text.substr(text.rfind('(') + 1));
}

}  // namespace fallow::manager::slurm
