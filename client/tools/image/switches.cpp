#include "client/tools/image/switches.hpp"

#include <algorithm>
#include <array>

#include "client/tools/image/cmake_syntax.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

bool is_identifier(const std::string& word) {
  return !word.empty() && std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  });
}

/// "Which library [FFTW3, MKL, Internal]", or "one of: a, b".
Words values_in_help(const std::string& help) {
  const std::size_t open = help.find_last_of("[(:");
  if (open == std::string::npos) return {};
  std::string list = help.substr(open + 1, help.find_first_of("])", open) - open - 1);
  // Words with only blanks between them are a sentence, as in "ggml: BLAS library vendor".
  if (help[open] == ':' && list.find_first_of(",|/;") == std::string::npos &&
      list.find(" or ") == std::string::npos)
    return {};
  std::ranges::replace_if(
      list,
      [](char letter) { return letter == ',' || letter == '|' || letter == '/' || letter == ';'; },
      ' ');
  Words values = split(list, ' ');
  std::erase_if(values, [](const std::string& word) { return word.empty() || word == "or"; });
  return values;
}

class Reader {
 public:
  Reader(Switches& switches, unsigned depth) : switches_(switches), depth_(depth) {}

  void read(const CMakeCall& call) {
    const Words& words = call.arguments;
    if (words.empty()) return;
    if (call.name == "find_package") switches_.packages.insert(lower(words[0]));
    if (call.name == "set") read_set(words);
    if (call.name == "set_property" && words.size() > 4 && words[0] == "CACHE" &&
        words[3] == "STRINGS")
      declare(words[1], false, {words.begin() + 4, words.end()});
    if (call.name.find("option") != std::string::npos && !call.name.ends_with("options"))
      read_option(call.name, words);
  }

 private:
  void read_set(const Words& words) {
    const auto cache = std::ranges::find(words, "CACHE");
    if (cache == words.end()) {
      lists_["${" + words[0] + "}"] = {words.begin() + 1, words.end()};
    } else if (words.end() - cache >= 3 && words.back() != "FORCE") {
      declare(words[0], cache[1] == "BOOL",
              cache[1] == "STRING" ? values_in_help(cache[2]) : Words());
    }
  }

  /// CMake's own, or a project's macro after its pattern: a name, a help text, a default, any
  /// choices.
  void read_option(const std::string& command, const Words& words) {
    const auto has_help = [](const std::string& word) {
      return word.find(' ') != std::string::npos || word.starts_with("${");
    };
    if (command != "option" && std::ranges::none_of(words, has_help)) return;
    const auto choices = std::ranges::find(words, "OPTIONS");
    if (choices != words.end()) return declare(words[0], false, {choices + 1, words.end()});
    if (command.find("choice") != std::string::npos && words.size() > 3)
      return declare(words[0], false, {words.begin() + 3, words.end()});
    if (std::ranges::count(words, "STRING") + std::ranges::count(words, "PATH") == 0)
      declare(words[0], true, {});
  }

  void declare(const std::string& name, bool is_boolean, const Words& given) {
    if (!is_identifier(name)) return;
    Switch& entry =
        switches_.by_name.try_emplace(name, Switch{is_boolean, {}, depth_}).first->second;
    entry.doubt = std::min(entry.doubt, depth_);
    Words values;
    for (const std::string& word : given) {
      for (const std::string& list : lists_.contains(word) ? lists_.at(word) : Words{word}) {
        for (const std::string& value : split(list, ';'))
          values.push_back(value.substr(0, value.find('[')));
      }
    }
    if (values.size() < 2 || values.size() < entry.values.size()) return;
    entry.is_boolean = false;
    entry.values = std::move(values);
  }

  Switches& switches_;
  unsigned depth_;
  std::map<std::string, Words> lists_;
};

/// Those have other projects, or ways of calling this one.
bool is_foreign_folder(const fs::path& folder) {
  constexpr std::array kPrefixes{".",       "extern", "third",    "3rd",     "vendor",
                                 "contrib", "test",   "unittest", "example", "doc",
                                 "presets", "admin",  "bench"};
  const std::string name = lower(folder.filename().string());
  return std::ranges::any_of(kPrefixes,
                             [&](const char* prefix) { return name.starts_with(prefix); }) ||
         fs::exists(folder / "CMakeCache.txt");
}

}  // namespace

void Switches::add_declared(const fs::path& project) {
  for (fs::recursive_directory_iterator
           entry(project, fs::directory_options::skip_permission_denied),
       end;
       entry != end; ++entry) {
    const fs::path& path = entry->path();
    std::error_code ignored;
    if (entry->is_directory(ignored) && is_foreign_folder(path)) entry.disable_recursion_pending();
    const bool is_find_module = path.filename().string().starts_with("Find");
    if (!entry->is_regular_file(ignored) || is_find_module ||
        (path.filename() != "CMakeLists.txt" && path.extension() != ".cmake"))
      continue;
    Reader reader(*this, static_cast<unsigned>(entry.depth()) + 1);
    for (const CMakeCall& call : parse_cmake(read_file(path))) reader.read(call);
  }
}

void Switches::add_cached(std::string_view cmake_cache) {
  constexpr std::string_view kChoices = "-STRINGS";
  for (const std::string& line : split(cmake_cache, '\n')) {
    const std::size_t colon = line.find(':');
    const std::size_t equals = line.find('=');
    if (equals == std::string::npos || colon > equals) continue;
    const std::string name = line.substr(0, colon);
    const std::string type = line.substr(colon + 1, equals - colon - 1);
    if (name.ends_with(kChoices)) {
      by_name[name.substr(0, name.size() - kChoices.size())] = {
          false, split(line.substr(equals + 1), ';')};
    } else if (is_identifier(name) && (type == "BOOL" || by_name.contains(name))) {
      by_name.try_emplace(name, Switch{true}).first->second.doubt = 0;
    }
  }
}

}  // namespace fallow::pack
