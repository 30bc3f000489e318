#include "client/tools/run/command_template.hpp"

#include <algorithm>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

/// "file/." is "file" and "/.".
std::pair<std::string_view, std::string> split_modifier(std::string_view inside) {
  for (const std::string_view modifier : {"//", "/.", "/", "."}) {
    if (inside.ends_with(modifier))
      return {inside.substr(0, inside.size() - modifier.size()), std::string(modifier)};
  }
  return {inside, ""};
}

std::string part_of_path(std::string path, std::string_view modifier) {
  if (modifier.empty()) return path;
  // As for basename(1), since `ls -d */` lists folders so.
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  const std::size_t name = path.rfind('/') + 1;
  if (modifier == "//") return name == 0 ? "." : path.substr(0, std::max<std::size_t>(name - 1, 1));
  const std::size_t dot = path.rfind('.');
  if (modifier.ends_with('.') && dot != std::string::npos &&
      dot > path.find_first_not_of('.', name))
    path.resize(dot);
  return modifier.starts_with('/') && path != "/" ? path.substr(name) : path;
}

bool is_letter(char byte) {
  const auto code = static_cast<unsigned char>(byte);
  return code >= 0x80 || std::isalpha(code) != 0 || byte == '_';
}

bool is_plain_name(std::string_view text) {
  return !text.empty() && is_letter(text[0]) && std::ranges::all_of(text, [](char byte) {
    return is_letter(byte) || (byte >= '0' && byte <= '9') || byte == '-' || byte == '.';
  }) && text.find("..") == std::string_view::npos;
}

/// What is between the brace at `at` and the next, if that closes it.
std::optional<std::string_view> inside_braces(std::string_view word, std::size_t at) {
  if (word[at] != '{') return {};
  const std::size_t end = word.find_first_of("{}", at + 1);
  if (end == std::string_view::npos || word[end] != '}') return {};
  return word.substr(at + 1, end - at - 1);
}

/// The braces of ${HOME}, of a regex's \{ and of {{.}} are another program's.
bool is_foreign_brace(std::string_view word, std::size_t at, std::size_t size) {
  return at > 0 && (word[at - 1] == '$' || word[at - 1] == '\\' ||
                    (word[at - 1] == '{' && word.substr(at + size).starts_with('}')));
}

}  // namespace

std::string shell_command(std::vector<std::string> words) {
  std::ranges::transform(words, words.begin(), shell_word);
  return join(words, " ");
}

CommandTemplate::Words CommandTemplate::names_in(const Words& command) {
  Words names;
  for (const std::string& word : command) {
    for (std::size_t at = 0; at < word.size(); ++at) {
      const auto inside = inside_braces(word, at);
      if (!inside || is_foreign_brace(word, at, inside->size() + 2)) continue;
      const std::string_view name = split_modifier(*inside).first;
      if (!name.empty() && is_letter(name[0]) && name.find_first_of("$;") == std::string_view::npos)
        append(names, {std::string(*inside), std::string(name)});
    }
  }
  return names;
}

CommandTemplate::CommandTemplate(const Words& command, Syntax syntax) : syntax_(std::move(syntax)) {
  bool has_placeholder = false;
  for (const std::string& word : command) {
    for (const Piece& piece : words_.emplace_back(parse(word)))
      has_placeholder = has_placeholder || piece.kind != Piece::Kind::text;
  }
  if (!has_placeholder && syntax_.appends) words_.push_back({{Piece::Kind::all}});
}

CommandTemplate::Pieces CommandTemplate::parse(std::string_view word) const {
  Pieces pieces;
  const auto add_text = [&](std::string_view text) {
    if (pieces.empty() || pieces.back().kind != Piece::Kind::text) pieces.emplace_back();
    pieces.back().text += text;
    return text.size();
  };
  // Each returns how many bytes it has taken.
  const auto take_own_mark = [&](std::size_t at) {
    if (!word.substr(at).starts_with(syntax_.only)) return add_text(word.substr(at, 1));
    pieces.push_back({Piece::Kind::all});
    return syntax_.only.size();
  };
  const auto take = [&](std::size_t at) {
    if (!syntax_.is_one_list && word.substr(at).starts_with("{{")) {
      const auto inside = inside_braces(word, at + 1);
      if (inside && word.substr(at + 2 + inside->size()).starts_with("}}") &&
          (is_meant_as_column(*inside) || placeholder(*inside)))
        return add_text(word.substr(at + 1, inside->size() + 2)) + 2;
    }
    const auto inside = inside_braces(word, at);
    if (!inside || (!inside->empty() && is_foreign_brace(word, at, inside->size() + 2)))
      return add_text(word.substr(at, 1));
    const auto piece = placeholder(*inside);
    if (!piece && is_meant_as_column(*inside)) refuse(*inside);
    if (!piece) return add_text("{");
    pieces.push_back(*piece);
    return inside->size() + 2;
  };
  for (std::size_t at = 0; at < word.size();)
    at += syntax_.only.empty() ? take(at) : take_own_mark(at);
  return pieces;
}

std::optional<CommandTemplate::Piece> CommandTemplate::placeholder(std::string_view inside) const {
  const auto [name, modifier] = split_modifier(inside);
  if (inside == "#") return Piece{Piece::Kind::sequence};
  if (name.empty()) return Piece{Piece::Kind::all, modifier};
  if (syntax_.is_one_list) return {};
  if (const auto column = column_for(inside)) return Piece{Piece::Kind::column, "", *column};
  if (const auto column = column_for(name)) return Piece{Piece::Kind::column, modifier, *column};
  return {};
}

std::optional<std::size_t> CommandTemplate::column_for(std::string_view name) const {
  const Words& names = syntax_.names;
  const std::size_t number = to_number<std::size_t>(name).value_or(0);
  if (number >= 1 && number <= names.size()) return number - 1;
  for (const bool is_exact : {true, false}) {
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (is_exact ? names[i] == name : lower(names[i]) == lower(name)) found.push_back(i);
    }
    if (found.size() > 1) {
      fail(ErrorCode::invalid_argument,
           "the table has {} columns named {}. Rename one, or write {{{}}} or {{{}}}", found.size(),
           quote(name), found[0] + 1, found[1] + 1);
    }
    if (!found.empty()) return found[0];
  }
  return {};
}

bool CommandTemplate::is_meant_as_column(std::string_view inside) const {
  const std::string_view name = split_modifier(inside).first;
  if (syntax_.is_one_list || name.empty()) return false;
  if (name.find_first_not_of("0123456789") == std::string_view::npos) return true;
  // Shorter code, such as {a,b}, is near to any short name.
  return syntax_.has_table && (is_plain_name(name) || (name.size() > 5 && is_letter(name[0]) &&
                                                       nearest(name, syntax_.names)));
}

void CommandTemplate::refuse(std::string_view inside) const {
  Words names = syntax_.names;
  std::erase(names, "");
  const std::string_view name = split_modifier(inside).first;
  std::string advice = fmt::format("Each item has {}", counted(syntax_.names.size(), "value"));
  if (const auto near = nearest(name, names); near && is_letter(name[0])) {
    advice = fmt::format("Did you mean {{{}}}?", printable(*near));
  } else {
    advice += names.empty() ? "." : ": " + quote(join(names, ", ")) + ".";
  }
  fail(ErrorCode::invalid_argument,
       "there is no column {{{0}}}. {1} To pass the braces on to the tool, write {{{{{0}}}}}",
       printable(inside), advice);
}

bool CommandTemplate::uses(std::size_t column) const {
  return std::ranges::any_of(words_, [&](const Pieces& pieces) {
    return std::ranges::any_of(pieces, [&](const Piece& piece) {
      return piece.kind == Piece::Kind::all ||
             (piece.kind == Piece::Kind::column && piece.column == column);
    });
  });
}

CommandTemplate::Words CommandTemplate::fill(const Words& values, std::size_t sequence) const {
  const auto all = [&](const Piece& piece) {
    Words parts;
    for (const std::string& value : values) parts.push_back(part_of_path(value, piece.text));
    return parts;
  };
  Words words;
  for (const Pieces& pieces : words_) {
    if (pieces.size() == 1 && pieces[0].kind == Piece::Kind::all) {
      append(words, all(pieces[0]));
      continue;
    }
    std::string& word = words.emplace_back();
    for (const Piece& piece : pieces) {
      switch (piece.kind) {
        case Piece::Kind::text: word += piece.text; break;
        case Piece::Kind::sequence: word += std::to_string(sequence); break;
        case Piece::Kind::all: word += join(all(piece), " "); break;
        case Piece::Kind::column: word += part_of_path(values[piece.column], piece.text); break;
      }
    }
  }
  return words;
}

}  // namespace fallow::cli
