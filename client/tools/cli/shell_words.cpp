#include "client/tools/cli/shell_words.hpp"

#include <fnmatch.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::cli {
namespace {

constexpr std::string_view kNameLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

// An altered value that holds the line has to wait for it: \2 VALUE \3 OPERATOR AND PATTERN \4.
constexpr char kBegin = '\2';
constexpr char kOperator = '\3';
constexpr char kEnd = '\4';

using Variables = std::map<std::string, std::string>;

constexpr const char* kOwnFolder = "fallow_own_folder";

/// Replaces the usual commands by which a script finds its own folder, or the current one.
std::string with_folders_as_variables(const std::string& script) {
  std::string text = script;
  std::erase_if(text, [](char letter) { return letter == '"' || letter == '\''; });
  const std::string folder = std::string("${") + kOwnFolder + "}";
  const std::vector<std::pair<std::string, std::string>> replacements{
      {"${BASH_SOURCE[0]}", "$0"},
      {"${BASH_SOURCE}", "$0"},
      {"$BASH_SOURCE", "$0"},
      {"$(readlink -f $0)", "$0"},
      {"$(realpath $0)", "$0"},
      {"$(dirname $0)", folder},
      {"`dirname $0`", folder},
      {"$(cd " + folder + " && pwd)", folder},
      {"$(cd " + folder + "; pwd)", folder},
      {"$(pwd)", "."}};
  for (const auto& [from, to] : replacements) text = replace_all(text, from, to);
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
  return operation[0] == '/' ? replace_by_pattern(value, operation)
                             : trim_by_pattern(value, operation);
}

/// Writes each word that has {A,B} once for each choice.
std::string with_braces_expanded(std::string text) {
  constexpr std::string_view kBetweenWords = " \t\n<>|;&()`";
  for (std::size_t open = 0; (open = text.find('{', open)) != std::string::npos;) {
    const std::size_t close = text.find_first_of(std::string(kBetweenWords) + "{}", open + 1);
    const std::string choices = text.substr(open + 1, close - open - 1);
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

/// `operation` is what follows the name within braces.
std::optional<std::string> value_of_variable(const std::string& name, std::string operation,
                                             const Variables& known) {
  auto value = known.contains(name) ? known.at(name) : environment_variable(name.c_str());
  if (operation.starts_with(':')) operation.erase(0, 1);
  if (operation.empty() || operation[0] == '?') return value;
  if (operation[0] == '-' || operation[0] == '=')
    return value && !value->empty() ? *value : operation.substr(1);
  if (!value || operation.find_first_of("#%/") != 0) return {};
  if (value->find("{}") == std::string::npos) return apply_operator(*value, operation);
  return kBegin + *value + kOperator + operation + kEnd;
}

/// From the right, so that a default is expanded first. What has no known value stays as it is.
std::string expand_variables(std::string word, const Variables& known) {
  for (std::size_t at = word.size(); at-- > 0 && word.size() < 4 * kKiB;) {
    if (word[at] != '$') continue;
    const bool has_braces = word[at + 1] == '{';
    const std::size_t first = at + (has_braces ? 2 : 1);
    std::size_t end = std::min(word.find_first_not_of(kNameLetters, first), word.size());
    if (!has_braces && std::isdigit(static_cast<unsigned char>(word[first])) != 0) end = first + 1;
    const std::size_t close = has_braces ? replace_all(word, "{}", "..").find('}', end) : end;
    if (close == std::string::npos) continue;
    const auto value =
        value_of_variable(word.substr(first, end - first), word.substr(end, close - end), known);
    if (value) word.replace(at, close + (has_braces ? 1 : 0) - at, *value);
  }
  return word;
}

void set_parameters(Variables& known, std::span<const std::string> parameters, std::size_t shifts) {
  for (std::size_t i = 1; i < parameters.size(); ++i)
    known[std::to_string(i)] = i + shifts < parameters.size() ? parameters[i + shifts] : "";
}

void note_assignment(const std::string& word, Variables& known) {
  const std::size_t end = word.find_first_not_of(kNameLetters);
  if (end != 0 && end != std::string::npos && word[end] == '=')
    known[word.substr(0, end)] = word.substr(end + 1);
}

/// Less its comments. Empty unless it is a small file.
std::string read_script(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::file_size(path, error) > 64 * kKiB || error) return "";
  std::ifstream file(path);
  std::string script;
  for (std::string line; std::getline(file, line);) {
    if (!trim(line).starts_with('#')) script += "\n" + line;
  }
  return script;
}

/// The first `shift` moves the parameters by `first_shift`, and each later one by its own count.
std::vector<std::string> expand_in_turn(std::vector<std::string> words,
                                        std::span<const std::string> parameters,
                                        std::size_t first_shift) {
  Variables known{{"0", parameters.empty() ? "" : parameters[0]}};
  set_parameters(known, parameters, 0);
  const std::string own_folder = std::filesystem::path(known["0"]).parent_path();
  known[kOwnFolder] = own_folder.empty() ? "." : own_folder;
  std::filesystem::path folder;
  std::vector<std::string> in_folders;
  bool is_after_cd = false;
  std::size_t shifts = 0;
  for (std::size_t at = 0; at < words.size(); ++at) {
    std::string& word = words[at] = expand_variables(words[at], known);
    if (std::exchange(is_after_cd, word == "cd" || word == "pushd")) {
      folder /= word;
    } else if (!folder.empty()) {
      in_folders.push_back(folder / word.substr(word.find('=') + 1));
    }
    if (word == "shift" && first_shift > 0) {
      const auto count = at + 1 < words.size() ? to_number<unsigned>(words[at + 1]) : std::nullopt;
      shifts += shifts == 0 ? first_shift : count.value_or(1);
      set_parameters(known, parameters, shifts);
    }
    if (at > 0 && (words[at - 1] == "." || words[at - 1] == "source")) {
      for (const std::string& sourced :
           words_within(with_folders_as_variables(read_script(folder / word))))
        note_assignment(expand_variables(sourced, known), known);
    }
    note_assignment(word, known);
  }
  append(words, in_folders);
  return words;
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

std::vector<std::string> words_within(const std::string& script) {
  std::vector<std::string> words(1);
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

std::vector<std::string> expanded_words(const std::string& script,
                                        std::span<const std::string> parameters) {
  constexpr std::size_t kMostShifts = 32;
  const std::vector<std::string> raw =
      words_within(with_braces_expanded(with_folders_as_variables(script)));
  std::vector<std::string> words = expand_in_turn(raw, parameters, 0);
  if (std::ranges::count(raw, "shift") == 0) return words;
  // It may stand in a loop or a branch, so every count is taken to be possible.
  std::set<std::string> seen(words.begin(), words.end());
  for (std::size_t shifts = 1; shifts < std::min(parameters.size(), kMostShifts); ++shifts) {
    for (std::string& word : expand_in_turn(raw, parameters, shifts)) {
      if (seen.insert(word).second) words.push_back(std::move(word));
    }
  }
  return words;
}

std::string read_shell_script(const std::string& path) {
  std::string script = read_script(path);
  std::string first;
  if (!script.empty()) std::getline(std::ifstream(path), first);
  const auto is_shell = [](const std::string& word) { return word.ends_with("sh"); };
  const bool has_shell =
      first.starts_with("#!") && std::ranges::any_of(words_within(first), is_shell);
  return has_shell || path.ends_with(".sh") ? script : "";
}

}  // namespace fallow::cli
