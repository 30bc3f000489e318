#include "client/tools/cli/shell_words.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <filesystem>
#include <utility>

#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::cli::shell {
namespace {

constexpr std::string_view kNameLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

// An altered value that holds the line has to wait for it: \2 VALUE \3 OPERATOR AND PATTERN \4.
constexpr char kBegin = '\2';
constexpr char kOperator = '\3';
constexpr char kEnd = '\4';
constexpr char kQuotedSpace = '\5';
// Operators that the shell has as commands. The one for a column is @ and its number.
constexpr std::string_view kDirname = "@dirname";
constexpr std::string_view kRealpath = "@realpath";
constexpr std::string_view kAbsolute = "@absolute";
constexpr char kAfterFolder = '\6';  ///< These two take the current folder, and then a path.

constexpr std::size_t kMostChoices = 64;

std::string altered(const std::string& value, std::string_view operation) {
  return fmt::format("{}{}{}{}{}", kBegin, value, kOperator, operation, kEnd);
}

/// What a command prints, if all that it does is to change a path.
std::optional<std::string> output_of(const std::string& command) {
  Words words = words_within(command);
  std::erase_if(words, [](const std::string& word) { return word[0] == '-' || word == "builtin"; });
  if (words.empty() || command.find('|') != command.find("||")) return {};
  if (words[0] == "pwd") return "${PWD}";
  if (words.size() < 2) return {};
  const std::string from_here = std::string("${PWD}") + kAfterFolder + words[1];
  if (words[0] == "cd" && words.back() == "pwd")
    return altered(from_here, command.find(" -P") == std::string::npos ? kAbsolute : kRealpath);
  if (words[0] == "echo" && words.size() == 2) return words[1];
  if (words[0] == "dirname") return altered(words[1], kDirname);
  if (words[0] == "realpath" || words[0] == "readlink") return altered(from_here, kRealpath);
  if (words[0] != "basename") return {};
  if (command.find(" -s ") != std::string::npos && words.size() > 2) std::swap(words[1], words[2]);
  const std::string name = altered(altered(words[1], "%/"), "##*/");
  return words.size() > 2 ? altered(name, "%" + words[2]) : name;
}

/// Quoted text may be a path or a script, so a line that has some comes again with it as one word.
std::string with_quoted_words(const std::string& script) {
  std::string text;
  for (const std::string& line : split(script, '\n')) {
    std::string joined = line;
    char open_quote = 0;
    for (char& letter : joined) {
      if (letter == open_quote) {
        open_quote = 0;
      } else if (open_quote == 0 && (letter == '"' || letter == '\'')) {
        open_quote = letter;
      } else if (open_quote != 0 && letter == ' ') {
        letter = kQuotedSpace;
      }
    }
    text += line + "\n";
    if (joined != line && line.find("$(") == std::string::npos) text += joined + "\n";
  }
  return text;
}

/// Also less its quotes, and with each array on one line.
std::string with_commands_substituted(const std::string& script) {
  std::string text;
  bool is_in_backticks = false;
  for (const char letter : replace_all(script, "$(<", "$(cat ")) {
    if (letter == '`') {
      text += std::exchange(is_in_backticks, !is_in_backticks) ? ")" : "$(";
    } else if (letter != '"' && letter != '\'') {
      text += letter;
    }
  }
  // From the right, so that the innermost comes first.
  for (std::size_t open = text.size(); open-- > 1;) {
    if (text[open] != '(') continue;
    const std::size_t close = text.find_first_of("()", open + 1);
    if (close == std::string::npos || text[close] != ')') continue;
    const std::string inner = text.substr(open + 1, close - open - 1);
    if (text[open - 1] == '=') text.replace(open + 1, inner.size(), replace_all(inner, "\n", " "));
    if (text[open - 1] != '$') continue;
    if (const auto output = output_of(inner)) text.replace(open - 1, close + 2 - open, *output);
    open = std::min(open, text.size());
  }
  return text;
}

/// As the shell's #, ##, % and %% do.
std::string trim_by_pattern(const std::string& value, const std::string& operation) {
  const bool is_longest = operation[1] == operation[0];
  const bool is_prefix = operation[0] == '#';
  const std::string pattern = operation.substr(is_longest ? 2 : 1);
  for (std::size_t step = 0; step <= value.size(); ++step) {
    const std::size_t length = is_longest ? value.size() - step : step;
    const std::string part = value.substr(is_prefix ? 0 : value.size() - length, length);
    if (fnmatch(pattern.c_str(), part.c_str(), 0) == 0)
      return value.substr(is_prefix ? length : 0, value.size() - length);
  }
  return value;
}

/// As the shell's / and // do, for a pattern with no wildcard.
std::string replace_by_pattern(const std::string& value, const std::string& operation) {
  const bool is_every = operation[1] == '/';
  const bool is_prefix = operation[1] == '#';
  const bool is_suffix = operation[1] == '%';
  const std::string rest = operation.substr(is_every || is_prefix || is_suffix ? 2 : 1);
  const std::size_t slash = std::min(rest.find('/'), rest.size());
  const std::string from = replace_all(rest.substr(0, slash), "\\", "");
  const std::string to = rest.substr(std::min(slash + 1, rest.size()));
  if (from.empty() || (is_prefix && !value.starts_with(from)) ||
      (is_suffix && !value.ends_with(from)))
    return value;
  if (is_every) return replace_all(value, from, to);
  const std::size_t at = is_suffix ? value.rfind(from) : value.find(from);
  return at == std::string::npos ? value : std::string(value).replace(at, from.size(), to);
}

std::string apply_operator(const std::string& value, const std::string& operation) {
  if (operation == kDirname) {
    const std::string folder = std::filesystem::path(value).parent_path();
    return folder.empty() ? "." : folder;
  }
  if (operation == kRealpath || operation == kAbsolute) {
    const std::size_t mark = value.find(kAfterFolder);
    const std::string path = absolute_path(value.substr(0, mark), value.substr(mark + 1));
    std::error_code ignored;
    return operation == kAbsolute ? path
                                  : std::filesystem::weakly_canonical(path, ignored).string();
  }
  if (operation[0] == '@') {
    const Words columns = words_within(value);
    const std::size_t index = to_number<std::size_t>(operation.substr(1)).value_or(0);
    return index < columns.size() ? columns[index] : "";
  }
  return operation[0] == '/' ? replace_by_pattern(value, operation)
                             : trim_by_pattern(value, operation);
}

/// 1..3 as 1,2,3, and 08..10 as 08,09,10.
std::string with_range_listed(const std::string& text) {
  const std::size_t dots = text.find("..");
  if (dots == std::string::npos) return text;
  const auto first = to_number<std::size_t>(text.substr(0, dots));
  const auto last = to_number<std::size_t>(text.substr(dots + 2));
  if (!first || !last || *last - *first >= kMostChoices) return text;
  Words numbers;
  for (std::size_t step = 0; step <= *last - *first; ++step)
    numbers.push_back(fmt::format("{:0{}}", *first + step, text[0] == '0' ? dots : 1));
  return join(numbers, ",");
}

/// Writes each word that has {A,B} once for each choice.
std::string with_braces_expanded(std::string text) {
  constexpr std::string_view kBetweenWords = " \t\n<>|;&()`";
  for (std::size_t open = 0; (open = text.find('{', open)) != std::string::npos;) {
    const std::size_t close = text.find_first_of(std::string(kBetweenWords) + "{}", open + 1);
    const std::string choices = with_range_listed(text.substr(open + 1, close - open - 1));
    if (close == std::string::npos || text[close] != '}' || (open > 0 && text[open - 1] == '$') ||
        choices.find(',') == std::string::npos || text.size() > 256 * kKiB) {
      ++open;
      continue;
    }
    const std::size_t begin = text.find_last_of(kBetweenWords, open) + 1;
    const std::size_t end = std::min(text.find_first_of(kBetweenWords, close), text.size());
    std::string words;
    for (const std::string& choice : split(choices, ','))
      words +=
          text.substr(begin, open - begin) + choice + text.substr(close + 1, end - close - 1) + " ";
    text.replace(begin, end - begin, words);
    open = begin;
  }
  return text;
}

/// `operation` is what follows the name within braces. Empty if no value is known.
Choices values_of(const std::string& name, std::string operation, const Variables& known) {
  Choices values;
  if (known.contains(name)) {
    values = known.at(name);
  } else if (const auto value = environment_variable(name.c_str())) {
    values = {*value};
  }
  // An array stands for all of its elements.
  if (operation.starts_with('[')) operation.erase(0, operation.rfind(']') + 1);
  if (operation.starts_with(':')) operation.erase(0, 1);
  if (operation.empty() || operation[0] == '?') return values;
  if (operation[0] == '-' || operation[0] == '=') {
    if (values.empty()) values = {""};
    std::ranges::replace(values, std::string(), operation.substr(1));
    return values;
  }
  if (operation.find_first_of("#%/") != 0) return {};
  for (std::string& value : values) value = altered(value, operation);
  return values;
}

/// For the variable whose $ is at `at`. What has no known value stays as it is.
Choices expand_one(const std::string& word, std::size_t at, const Variables& known) {
  const bool has_braces = word[at + 1] == '{';
  const std::size_t first = at + (has_braces ? 2 : 1);
  std::size_t end = std::min(word.find_first_not_of(kNameLetters, first), word.size());
  if (!has_braces && std::isdigit(static_cast<unsigned char>(word[first])) != 0) end = first + 1;
  const std::size_t close = has_braces ? replace_all(word, "{}", "..").find('}', end) : end;
  if (close == std::string::npos || word.size() >= 4 * kKiB) return {word};
  Choices values = values_of(word.substr(first, end - first), word.substr(end, close - end), known);
  const std::string before = word.substr(0, at);
  const std::string after = word.substr(close + (has_braces ? 1 : 0));
  // Were a whole part of a path left out, it would name some other folder.
  const bool is_part =
      after.empty() ? before.ends_with('/')
                    : (at == 0 || before.ends_with('/')) && (after[0] == '/' || after[0] == '*');
  if (is_part && values.size() > 1) std::erase(values, "");
  for (std::string& value : values) value.insert(0, before).append(after);
  return values.empty() ? Choices{word} : values;
}

/// To those that need not wait for the line.
Choices with_operators_applied(Choices choices) {
  for (std::string& choice : choices) {
    if (!has_line(choice)) choice = fill_in_line(choice, "");
  }
  return choices;
}

}  // namespace

std::string fill_in_line(const std::string& word, const std::string& line) {
  std::string filled = word;
  for (std::size_t end = 0; (end = filled.find(kEnd)) != std::string::npos;) {
    const std::size_t middle = filled.rfind(kOperator, end);
    const std::size_t begin = filled.rfind(kBegin, middle);
    if (middle == std::string::npos || begin == std::string::npos || middle + 1 == end) break;
    const std::string value = replace_all(filled.substr(begin + 1, middle - begin - 1), "{}", line);
    filled.replace(begin, end + 1 - begin,
                   apply_operator(value, filled.substr(middle + 1, end - middle - 1)));
  }
  return replace_all(filled, "{}", line);
}

Words words_within(const std::string& script) {
  Words words(1);
  for (const char letter : replace_all(replace_all(script, ">> ", ">>"), ">>", " \1")) {
    const std::size_t brace = words.back().rfind("${");
    const bool is_in_braces = brace != std::string::npos && letter != '\n' &&
                              words.back().find('}', brace) == std::string::npos;
    if (!is_in_braces &&
        std::string_view(" \t\n<>|;&(),`").find(letter) != std::string_view::npos) {
      words.emplace_back();
    } else if (letter != '"' && letter != '\'') {
      words.back() += letter;
    }
  }
  std::erase_if(words, [](const std::string& word) { return word.empty() || word[0] == '\1'; });
  return words;
}

std::vector<Words> commands_in(const std::string& script) {
  std::string text = with_braces_expanded(
      with_commands_substituted(with_quoted_words(replace_all(script, "\\\n", " "))));
  std::ranges::replace_if(
      text, [](char letter) { return letter == ';' || letter == '|' || letter == '&'; }, '\n');
  std::vector<Words> commands;
  for (const std::string& command : split(text, '\n')) {
    Words& words = commands.emplace_back(words_within(command));
    for (std::string& word : words) {
      std::ranges::replace(word, kQuotedSpace, ' ');
      // As in `: ${NAME:=default}`.
      if (words[0] == ":" && word.starts_with("${"))
        word.insert(0, word.substr(2, word.find_first_not_of(kNameLetters, 2) - 2) + "=");
    }
  }
  return commands;
}

Choices expand(const std::string& word, const Variables& known) {
  Choices choices{word};
  // From the right, so that a default is expanded first.
  for (std::size_t at = word.size(); at-- > 0;) {
    if (word[at] != '$') continue;
    for (const std::string& choice : std::exchange(choices, {}))
      add_choices(choices, expand_one(choice, at, known));
  }
  return with_operators_applied(std::move(choices));
}

std::string absolute_path(const std::string& folder, const std::string& path) {
  const auto whole = (std::filesystem::current_path() / folder / path).lexically_normal();
  return whole.has_filename() ? whole : whole.parent_path();
}

Choices column_of(Choices values, std::size_t index) {
  for (std::string& value : values) value = altered(value, fmt::format("@{}", index));
  return with_operators_applied(std::move(values));
}

void add_choices(Choices& choices, const Choices& more) {
  for (const std::string& choice : more) {
    if (choices.size() < kMostChoices && std::ranges::find(choices, choice) == choices.end())
      choices.push_back(choice);
  }
}

std::string assigned_by(const std::string& word) {
  const std::size_t end = std::min(word.find_first_not_of(kNameLetters), word.size());
  return word[end] == '=' || word.compare(end, 2, "+=") == 0 ? word.substr(0, end) : "";
}

}  // namespace fallow::cli::shell
