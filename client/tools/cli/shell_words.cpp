#include "client/tools/cli/shell_words.hpp"

#include <filesystem>
#include <fstream>
#include <map>

#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::cli {
namespace {

constexpr std::string_view kNameLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

/// A variable that has no known value stays as it is.
std::string expand_variables(std::string word, const std::map<std::string, std::string>& known) {
  for (std::size_t at = 0; (at = word.find('$', at)) != std::string::npos;) {
    const bool has_braces = word[at + 1] == '{';
    const std::size_t first = at + (has_braces ? 2 : 1);
    std::size_t end = std::min(word.find_first_not_of(kNameLetters, first), word.size());
    if (!has_braces && std::isdigit(static_cast<unsigned char>(word[first])) != 0) end = first + 1;
    const std::string name = word.substr(first, end - first);
    const auto value = known.contains(name) ? known.at(name) : environment_variable(name.c_str());
    if (!value || (has_braces && word[end++] != '}') || word.size() + value->size() > 4 * kKiB) {
      ++at;
      continue;
    }
    word.replace(at, end - at, *value);
    at += value->size();
  }
  return word;
}

}  // namespace

std::vector<std::string> words_within(const std::string& script) {
  std::vector<std::string> words(1);
  for (const char letter : replace_all(replace_all(script, ">> ", ">>"), ">>", " \1")) {
    if (std::string_view(" \t\n<>|;&(),`").find(letter) != std::string_view::npos) {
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
  std::map<std::string, std::string> known;
  for (std::size_t i = 0; i < parameters.size(); ++i) known[std::to_string(i)] = parameters[i];
  std::vector<std::string> words = words_within(script);
  for (std::string& word : words) {
    word = expand_variables(word, known);
    const std::size_t end = word.find_first_not_of(kNameLetters);
    if (end != 0 && end != std::string::npos && word[end] == '=')
      known[word.substr(0, end)] = word.substr(end + 1);
  }
  return words;
}

std::string read_shell_script(const std::string& path) {
  std::error_code error;
  if (std::filesystem::file_size(path, error) > 64 * kKiB || error) return "";
  std::ifstream file(path);
  std::string script;
  std::getline(file, script);
  const auto is_shell = [](const std::string& word) { return word.ends_with("sh"); };
  const bool has_shell =
      script.starts_with("#!") && std::ranges::any_of(words_within(script), is_shell);
  if (!has_shell && !path.ends_with(".sh")) return "";
  if (script.starts_with('#')) script.clear();
  for (std::string line; std::getline(file, line);) {
    if (!trim(line).starts_with('#')) script += "\n" + line;
  }
  return script;
}

}  // namespace fallow::cli
