#include "client/tools/cli/shell_names.hpp"

#include <array>
#include <deque>
#include <filesystem>
#include <fstream>
#include <set>
#include <span>
#include <utility>

#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::cli::shell {
namespace {

namespace fs = std::filesystem;

using Command = std::span<const Choices>;

/// Of scripts that run or source other scripts.
constexpr int kDeepest = 5;
/// For the command's own scripts, and for those that they run, which can lead on without end.
constexpr std::array<std::size_t, 2> kMostWords{100'000, 10'000};
constexpr std::size_t kMostWaiting = 1000;
constexpr std::size_t kMostColumns = 9;
constexpr std::size_t kMostFolders = 16;

/// Less its comments. Empty unless it is a small file.
std::string read_script(const fs::path& path) {
  std::error_code error;
  if (fs::file_size(path, error) > 64 * kKiB || error) return "";
  std::ifstream file(path);
  std::string script;
  for (std::string line; std::getline(file, line);) {
    if (!trim(line).starts_with('#')) script += "\n" + line;
  }
  return script;
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Whether the word at this place is run, or is the text or file that a shell is given to run.
bool is_run(Command command, std::size_t place) {
  while (place > 0 && command[place - 1].front().starts_with('-')) --place;
  return place == 0 || is_among(fs::path(command[place - 1].front()).filename().string(),
                                {"sh", "bash", "dash", "ksh", "zsh", "eval", "exec", "env", "time",
                                 "nice", "source", ".", "if", "then", "else", "do"});
}

Choices any_of(Command words) {
  Choices all;
  for (const Choices& word : words) add_choices(all, word);
  return all;
}

Choices any_column_of(const Choices& lists) {
  Choices all;
  for (std::size_t i = 0; i < kMostColumns; ++i) add_choices(all, column_of(lists, i));
  return all;
}

/// Whether the command at this place is likely to make names of files as it runs.
bool computes_names(Command command, std::size_t place) {
  const std::string& word = command[place].front();
  if (is_among(word, {"find", "xargs", "mapfile", "readarray"})) return true;
  if (word == "read") return !has_line(command.back().front());
  if (word == "printf" && place + 1 < command.size() && command[place + 1].front() == "-v")
    return true;
  return place > 0 && command[place - 1].front().ends_with('$') &&
         is_among(word, {"sed", "awk", "cut", "head", "tail", "grep", "ls", "cat", "jq", "printf",
                         "echo"});
}

/// What a script has set so far. A script that it runs starts with a copy.
struct Scope {
  Variables variables{};
  std::vector<Choices> parameters{};  ///< From $0 on.
  Choices folders{""};
  int depth = 0;
  bool is_in_file = false;

  void set_parameters(Command words) {
    for (std::size_t i = 0; i < std::max({words.size(), parameters.size(), std::size_t{10}}); ++i)
      variables[std::to_string(i)] = i < words.size() ? words[i] : Choices{""};
    parameters.assign(words.begin(), words.end());
  }

  /// It may stand in a loop or a branch, so every count is taken to be possible.
  void shift() {
    std::vector<Choices> shifted = parameters;
    for (std::size_t i = shifted.size(); i-- > 1;)
      add_choices(shifted[i], i + 1 < shifted.size() ? shifted[i + 1] : Choices{""});
    set_parameters(shifted);
  }

  void set(Command words) {
    std::vector<Choices> now = parameters;
    now.resize(std::max({now.size(), words.size() + 1, kMostColumns + 1}), {""});
    for (std::size_t i = 0; i < words.size(); ++i) add_choices(now[i + 1], words[i]);
    for (std::size_t i = 0; i < kMostColumns && words.size() == 1; ++i)
      add_choices(now[i + 1], column_of(words.front(), i));
    set_parameters(now);
  }

  /// As in `read -r sample size <<<"$1"`.
  void read_columns(Command words) {
    if (!has_line(words.back().front())) return;
    std::size_t index = 0;
    bool is_array = false;
    for (const Choices& choices : words.first(words.size() - 1)) {
      const std::string& name = choices.front();
      if (name.starts_with('-')) {
        is_array |= name.ends_with('a');
      } else {
        assign(name, is_array ? any_column_of(words.back()) : column_of(words.back(), index++));
      }
    }
  }

  void assign(const std::string& name, Choices values) {
    add_choices(values, expand("${" + name + "-}", variables));
    variables[name] = std::move(values);
  }

  void change_folder(const Choices& targets) {
    Choices now;
    for (const std::string& target : targets) {
      for (const fs::path from : folders) add_choices(now, {(from / target).lexically_normal()});
    }
    add_choices(now, folders);
    now.resize(std::min(now.size(), kMostFolders));
    variables["PWD"] = now;
    for (std::string& folder : variables["PWD"]) folder = absolute_path(folder, "");
    variables["OLDPWD"] = variables["PWD"];
    folders = std::move(now);
  }

  [[nodiscard]] std::vector<Choices> expand_all(const Words& words) const {
    std::vector<Choices> command;
    for (const std::string& word : words) {
      if (is_among(word, {"$@", "$*", "${@}", "${*}"}) || word.starts_with("${@:")) {
        const std::size_t first =
            word.size() > 4 ? to_number<unsigned>(word.substr(4, 1)).value_or(1) : 1;
        for (std::size_t i = first; i < parameters.size(); ++i) command.push_back(parameters[i]);
      } else {
        command.push_back(expand(word, variables));
      }
    }
    return command;
  }

  /// NAME=VALUE, NAME+=VALUE, or NAME=(a b c).
  void assign_word(const std::string& name, const Choices& word, Command rest) {
    const bool appends = word.front()[name.size()] == '+';
    Choices values;
    for (const std::string& start : appends ? expand("${" + name + "-}", variables) : Choices{""}) {
      for (const std::string& choice : word)
        add_choices(values, {start + choice.substr(choice.find('=') + 1)});
    }
    if (word.front().ends_with('=')) add_choices(values, any_of(rest));
    if (word.front().ends_with('=') && rest.size() == 1)
      add_choices(values, any_column_of(rest.front()));
    assign(name, values);
  }

  /// Takes in what the word at this place changes.
  void apply(Command command, std::size_t place) {
    const std::string& word = command[place].front();
    const Command rest = command.subspan(place + 1);
    // The body of a loop may use the parameters before it shifts them.
    if (is_among(word, {"shift", "while", "until"})) {
      shift();
    } else if (word == "getopts" && parameters.size() > 1) {
      assign("OPTARG", any_of(Command(parameters).subspan(1)));
    } else if (word == "set" && !rest.empty() && rest.front().front() == "--") {
      set(rest.subspan(1));
    } else if (word == "read" && rest.size() > 1) {
      read_columns(rest);
    } else if (is_among(word, {"cd", "pushd"}) && !rest.empty()) {
      change_folder(rest.front());
    } else if (word == "for" && rest.size() > 2) {
      assign(rest.front().front(), any_of(rest.subspan(2)));
    } else if (const std::string name = assigned_by(word); !name.empty()) {
      assign_word(name, command[place], rest);
    }
  }
};

/// Such a script names none of the user's files. pyenv, asdf and their like keep theirs in `shims`.
bool is_installed(const fs::path& path, const Scope& scope) {
  return (scope.is_in_file && path.native().starts_with("/usr/")) ||
         path.parent_path().filename() == "shims";
}

/// Whether the word may be a script that only the line leads to.
bool is_lines_script(const std::string& word, const Scope& scope) {
  return (word.ends_with(".sh") || word.find('/') != std::string::npos) &&
         (has_line(word) || std::ranges::any_of(scope.folders, has_line));
}

/// What a script passes on may not be quoted, and then each of the line's columns is a parameter.
std::vector<Choices> parameters_for(const std::string& script, Command arguments, int depth) {
  std::vector<Choices> parameters{{script}};
  parameters.insert(parameters.end(), arguments.begin(), arguments.end());
  for (std::size_t at = 0; at < arguments.size() && depth > 0; ++at) {
    if (arguments[at].front() != "{}") continue;
    parameters.resize(std::max(parameters.size(), at + 1 + kMostColumns), {""});
    for (std::size_t i = 0; i < kMostColumns; ++i)
      add_choices(parameters[at + 1 + i], column_of({"{}"}, i));
  }
  return parameters;
}

class Reader {
 public:
  explicit Reader(Locate locate) : locate_(std::move(locate)) {}

  /// The nearest scripts are read first, so that the limit cuts off only the farthest.
  Names names_in(Command command) {
    Scope top{{{"PWD", {absolute_path("", "")}}}};
    follow(command, top);
    for (; !waiting_.empty(); waiting_.pop_front())
      read(waiting_.front().first, waiting_.front().second);
    return std::move(names_);
  }

 private:
  static std::size_t tier(int depth) { return depth > 1 ? 1 : 0; }

  [[nodiscard]] bool is_past_limit(int depth) const {
    return depth > kDeepest || words_read_.at(tier(depth)) > kMostWords.at(tier(depth));
  }

  void follow(Command command, Scope& scope) {
    for (std::size_t place = 0; place < command.size() && !is_past_limit(scope.depth); ++place) {
      for (const std::string& word : command[place]) follow_word(word, command, place, scope);
      if (scope.depth > 0 && scope.depth <= 2 && computes_names(command, place))
        names_.computed_by = command[place].front();
      scope.apply(command, place);
    }
  }

  void follow_word(const std::string& word, Command command, std::size_t place, Scope& scope) {
    words_read_.at(tier(scope.depth)) += scope.folders.size() * (1 + word.size() / 64);
    const std::string before = place > 0 ? command[place - 1].front() : "";
    if (assigned_by(word).empty() && is_run(command, place)) {
      names_.runs_line |= has_line(word);
      names_.runs_lines_script |= is_lines_script(word, scope);
    }
    // As in `python -m package.tool`.
    const std::string name = before == "-m" ? replace_all(word, ".", "/") + ".py" : word;
    const std::string value = name.substr(name.find('=') + 1);
    add(name, scope.is_in_file);
    add(value, scope.is_in_file);
    // A folder that cannot be told is most likely the project's.
    if (value.starts_with('$') && value.find('/') != std::string::npos)
      add(value.substr(value.find('/') + 1), scope.is_in_file);
    for (const fs::path folder : scope.folders) {
      if (!folder.empty()) add(folder / value, scope.is_in_file);
    }
    if (word.empty()) return;
    for (const std::string& path : files_named(value, scope)) {
      if (scope.depth > 0 || place > 0) add(path, true);  // The tool counts by its bytes.
      if (is_among(before, {".", "source"})) {
        ++scope.depth;
        scope.assign("BASH_SOURCE", {path});
        const bool was_in_file = std::exchange(scope.is_in_file, true);
        read(read_script(locate_(path)), scope);
        scope.is_in_file = was_in_file;
        --scope.depth;
      } else if (!is_installed(path, scope) && is_script(locate_(path))) {
        Scope inner = scope;
        inner.is_in_file = true;
        inner.variables["BASH_SOURCE"] = {path};
        read_child(read_script(locate_(path)),
                   parameters_for(path, command.subspan(place + 1), scope.depth), std::move(inner));
      }
    }
    // It may be the script of `sh -c`.
    if (word.find_first_of(scope.depth == 0 ? " \t\n<>|;&(),`$" : " \t") != std::string::npos)
      read_child(word, command.subspan(place + 1), scope);
  }

  void read_child(const std::string& script, Command parameters, Scope scope) {
    if (is_past_limit(++scope.depth) || waiting_.size() == kMostWaiting) return;
    scope.set_parameters(parameters);
    waiting_.emplace_back(script, std::move(scope));
  }

  void read(const std::string& script, Scope& scope) {
    for (const Words& words :
         is_past_limit(scope.depth) ? std::vector<Words>() : commands_in(script))
      follow(scope.expand_all(words), scope);
  }

  /// The regular files, and the programs, that exist by this name.
  Choices files_named(const std::string& name, const Scope& scope) {
    Choices found;
    const auto add_if_file = [&](const fs::path& path) {
      std::error_code ignored;
      const auto [known, is_new] = is_file_.emplace(path, false);
      if (is_new) known->second = fs::is_regular_file(locate_(path), ignored);
      if (known->second) add_choices(found, {path});
      return known->second;
    };
    add_if_file(name);
    for (const fs::path folder : scope.folders) {
      if (!folder.empty()) add_if_file(folder / name);
    }
    if (name.find('/') != std::string::npos) return found;
    for (const std::string& folders : expand("$PATH", scope.variables)) {
      for (const fs::path folder : split(folders, ':')) {
        if (add_if_file(folder / name)) break;
      }
    }
    return found;
  }

  void add(const std::string& name, bool is_in_script) {
    if (!name.empty() && seen_.emplace(name, is_in_script).second)
      (is_in_script ? names_.in_scripts : names_.in_command).push_back(name);
  }

  Locate locate_;
  Names names_;
  std::set<std::pair<std::string, bool>> seen_;
  std::map<std::string, bool> is_file_;
  std::deque<std::pair<std::string, Scope>> waiting_;
  std::array<std::size_t, 2> words_read_{};
};

}  // namespace

Names names_in(const Words& command, const Locate& locate) {
  std::vector<Choices> words;
  for (const std::string& word : command) words.push_back({word});
  return Reader(locate).names_in(words);
}

bool is_script(const std::string& path) {
  if (path.ends_with(".sh")) return true;
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return false;
  std::array<char, 256> first{};
  std::ifstream(path).get(first.data(), first.size());
  const auto is_shell = [](const std::string& word) { return word.ends_with("sh"); };
  return std::string_view(first.data()).starts_with("#!") &&
         std::ranges::any_of(words_within(first.data()), is_shell);
}

}  // namespace fallow::cli::shell
