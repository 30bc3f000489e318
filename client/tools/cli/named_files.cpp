#include "client/tools/cli/named_files.hpp"

#include <glob.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <ranges>
#include <set>

#include "client/tools/cli/files.hpp"
#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/image/mounts.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kToolsPlace = 0;
constexpr std::size_t kLinesPlace = 1;
constexpr std::size_t kMostEntries = 10'000;
/// In a record, in place of a fingerprint or before it.
constexpr std::string_view kAny = "*";
constexpr std::string_view kNone = "!";
constexpr char kChangedMeanwhile = '~';
constexpr char kMadeMeanwhile = '+';

bool is_pattern(const std::string& word) {
  return word.size() > 1 && word.find_first_of("*?[") != std::string::npos;
}

NamedFiles::Fingerprint fingerprint_of(const std::string& path, bool looks_into_folders);

NamedFiles::Fingerprint of_matches(const std::string& pattern) {
  glob_t found{};
  const bool has_any = glob(pattern.c_str(), 0, nullptr, &found) == 0;
  std::string all;
  for (const char* path : std::span(found.gl_pathv, has_any ? found.gl_pathc : 0)) {
    if (std::error_code ignored; fs::is_regular_file(path, ignored))
      all += path + fingerprint_of(path, false).text;
  }
  globfree(&found);
  return {all.empty() ? "" : sha256(all).substr(0, 16)};
}

NamedFiles::Fingerprint fingerprint_of(const std::string& path, bool looks_into_folders) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    return is_pattern(path) ? of_matches(path) : NamedFiles::Fingerprint();
  std::error_code error;
  std::vector<std::string> parts{fs::read_symlink(path, error)};
  if (S_ISREG(status.st_mode)) {
    parts.push_back(
        fmt::format("{}:{}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec));
  } else if (S_ISDIR(status.st_mode) && looks_into_folders) {
    for (fs::recursive_directory_iterator entry(path, error), end;
         !error && entry != end && parts.size() < kMostEntries; entry.increment(error))
      parts.push_back(entry->path().string() + fingerprint_of(entry->path(), false).text);
    std::ranges::sort(parts);
  } else {
    return {};
  }
  return {sha256(join(parts, "\n")).substr(0, 16), status.st_ino,
          static_cast<std::uint64_t>(status.st_size), S_ISDIR(status.st_mode)};
}

std::string start_of(const std::string& path) {
  std::string text(1024, '\0');
  text.resize(
      static_cast<std::size_t>(std::ifstream(path).read(text.data(), std::ssize(text)).gcount()));
  return text;
}

/// Whether the file has been made, or only appended to.
bool is_a_log(const NamedFiles::Fingerprint& was, const NamedFiles::Fingerprint& is) {
  return was.text.empty() ||
         (was.inode == is.inode && was.size < is.size && is.start.starts_with(was.start));
}

std::string indirect_entry(const std::string& path, const NamedFiles::Fingerprint& fingerprint) {
  return sha256(path + fingerprint.text).substr(0, 16);
}

}  // namespace

NamedFiles::NamedFiles(Words pattern, const LeaseOptions& lease, const std::string& output_folder)
    : pattern_(std::move(pattern)), names_{pattern_.front(), "{}"} {
  // From the output folder, so that both may be moved together.
  Words parts{
      fingerprint_of(lease.container, false).text,
      fs::current_path().lexically_relative(fs::weakly_canonical(fs::absolute(output_folder)))};
  for (const std::string& text : lease.mounts) {
    mounts_.push_back(image::parse_mount(text));
    if (mounts_.back().source != mounts_.back().target) parts.push_back(text);
  }
  setting_ = sha256(join(parts, "\n")).substr(0, 16);

  const shell::Names names = names_in(pattern_);
  runs_lines_script_ = names.runs_lines_script;
  runs_line_ = names.runs_line || runs_lines_script_;
  for (const std::string& name : names.in_command) add_name(name);
  for (const std::string& name : names.in_scripts) {
    shell::has_line(name) ? add_name(name) : add_indirect(name);
    const fs::path folder = fs::path(name.substr(0, name.find('$'))).parent_path();
    std::error_code ignored;
    if (unknown_.empty() && name.find('$') != std::string::npos && folder.is_relative() &&
        fs::is_directory(folder, ignored))
      unknown_ = fmt::format("in {} a line uses, since a script computes their names",
                             quote(folder.string()));
  }
  if (unknown_.empty() && !names.computed_by.empty())
    unknown_ = fmt::format("a script finds with {}, if any", names.computed_by);
}

shell::Names NamedFiles::names_in(const Words& command) const {
  return shell::names_in(command, [this](const std::string& path) { return outside(path); });
}

void NamedFiles::add_name(const std::string& name) {
  if (!name.empty() && std::ranges::find(names_, name) == names_.end()) names_.push_back(name);
}

void NamedFiles::add_indirect(const std::string& word) {
  const std::string path = outside(word);
  std::error_code ignored;
  // A pattern with no folder is more likely one of a `case`.
  const bool has_matches = is_pattern(word) && word.find('/') < word.find_first_of("*?[") &&
                           !of_matches(path).text.empty();
  if ((has_matches || fs::is_regular_file(path, ignored)) &&
      std::ranges::find(names_, word) == names_.end())
    indirect_.push_back(path);
}

/// Those that the line adds, since it may name several files or be a command.
NamedFiles::Words NamedFiles::words_of_line(const Words& command) const {
  const std::string line = line_in(command);
  Words words = shell::words_within(line);
  // Reading the scripts again takes a while, and many only seem to run their argument.
  const bool is_command =
      runs_line_ && (words.size() > 1 || line.starts_with('.') || shell::is_script(outside(line)) ||
                     !find_program(line).empty());
  if (!is_command && !runs_lines_script_) return words.size() > 1 ? words : Words();
  const shell::Names names = names_in(command);
  words = names.in_command;
  // What exists may be found twice, and the list must not change as the line makes files.
  for (const std::string& name : names.in_scripts) {
    if (std::ranges::find(names.in_command, name) == names.in_command.end()) words.push_back(name);
  }
  std::erase_if(words, [&](const std::string& word) {
    return std::ranges::find(names_, word) != names_.end() ||
           std::ranges::find(indirect_, outside(word)) != indirect_.end();
  });
  return words;
}

bool NamedFiles::depends_on_line(std::size_t place) const {
  return place >= names_.size() || shell::has_line(names_[place]);
}

std::string NamedFiles::line_in(const Words& command) const {
  for (std::size_t i = 0; i < pattern_.size(); ++i) {
    std::size_t count = 0;
    for (std::size_t at = 0; (at = pattern_[i].find("{}", at)) != std::string::npos; at += 2)
      ++count;
    if (count == 0) continue;
    const std::size_t length = (command[i].size() + 2 * count - pattern_[i].size()) / count;
    return command[i].substr(pattern_[i].find("{}"), length);
  }
  return "";
}

std::string NamedFiles::outside(const std::string& path) const {
  const wire::Mount* nearest = nullptr;
  for (const wire::Mount& mount : mounts_) {
    if ((path + "/").starts_with(mount.target + "/") &&
        (nearest == nullptr || mount.target.size() > nearest->target.size()))
      nearest = &mount;
  }
  return nearest == nullptr ? path : nearest->source + path.substr(nearest->target.size());
}

NamedFiles::Words NamedFiles::paths_in(const Words& command) const {
  const std::string& tool = command.front();
  const std::string line = line_in(command);
  Words paths{tool.find('/') == std::string::npos ? find_program(tool) : outside(tool),
              outside(line)};
  Words words;
  for (const std::string& name : names_ | std::views::drop(paths.size()))
    words.push_back(shell::fill_in_line(name, line));
  append(words, words_of_line(command));
  for (const std::string& word : words) {
    // As in --input=FILE, @FILE and -fFILE.
    const Words forms{
        word, word.substr(word.find('=') + 1), word.substr(word.find('@') + 1),
        word.starts_with('-') ? word.substr(std::min<std::size_t>(word.size(), 2)) : ""};
    const auto found = std::ranges::find_if(forms, [&](const std::string& form) {
      std::error_code ignored;
      return fs::exists(outside(form), ignored) || is_pattern(form);
    });
    paths.push_back(found == forms.end() ? "" : outside(*found));
  }
  return paths;
}

NamedFiles::State NamedFiles::state_of(const Words& command) const {
  State state;
  // A folder that every line names is likely to be where they all write.
  for (const std::string& path : paths_in(command)) {
    const std::size_t place = state.size();
    state.push_back(fingerprint_of(path, place < names_.size() && depends_on_line(place)));
    state.back().path = path;
    if (!state.back().text.empty() && !depends_on_line(place)) state.back().start = start_of(path);
  }
  for (const std::string& path : indirect_)
    state.emplace_back(fingerprint_of(path, false)).start = start_of(path);
  return state;
}

/// A tool that was built or restored again, to the same bytes, is the same.
std::string NamedFiles::lasting_text(const State& state, std::size_t place) {
  if (place != kToolsPlace || state[place].text.empty()) return state[place].text;
  const std::string& path = state[place].path;
  if (last_tool_.first != path + state[place].text) {
    last_tool_ = {path + state[place].text, state[place].text};
    try {
      last_tool_.second = sha256(InputFile(path, limits::kPayload).text()).substr(0, 16);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it may be run, and not read.
    }
  }
  return last_tool_.second;
}

std::string NamedFiles::record_of(const Words& command, const State& before) {
  const State after = state_of(command);
  // One of the line's scripts has changed, and names other files now.
  if (after.size() != before.size()) return std::string(kNone);
  Words entries{setting_};
  const std::size_t named = after.size() - indirect_.size();
  for (std::size_t place = 0; place < named; ++place) {
    const Fingerprint& was = before[place];
    const Fingerprint& is = after[place];
    std::string& entry = entries.emplace_back(lasting_text(after, place));
    if (was.text == is.text) continue;
    if (place == kToolsPlace || (runs_line_ && !was.text.empty() && shell::is_script(is.path))) {
      entry = kNone;
    } else if (!depends_on_line(place)) {
      entry = is_a_log(was, is) ? kAny : kNone;
    } else if (!was.text.empty() && !is.text.empty() && (place == kLinesPlace || !is.is_folder)) {
      entry.insert(0, 1, kChangedMeanwhile);
    } else {
      entry.insert(0, 1, kMadeMeanwhile);
    }
  }
  for (std::size_t place = named; place < after.size(); ++place) {
    if (before[place].text == after[place].text || !is_a_log(before[place], after[place]))
      entries.push_back(indirect_entry(indirect_[place - named], before[place]));
  }
  return join(entries, " ");
}

bool NamedFiles::are_as_recorded(const Words& command, const std::string& record) {
  const State now = state_of(command);
  Words entries = split(record, ' ');
  const std::size_t named = now.size() - indirect_.size();
  if (entries.size() < named + 1 || entries.front() != setting_) return false;
  std::set<std::string> present;
  for (std::size_t place = named; place < now.size(); ++place)
    present.insert(indirect_entry(indirect_[place - named], now[place]));
  for (const std::string& entry : entries | std::views::drop(named + 1)) {
    if (!present.contains(entry)) return false;
  }
  for (std::size_t place = 0; place < named; ++place) {
    std::string entry = entries[1 + place];
    std::erase_if(entry,
                  [](char mark) { return mark == kChangedMeanwhile || mark == kMadeMeanwhile; });
    if (entry != kAny && entry != lasting_text(now, place)) return false;
  }
  ++skipped_;
  for (std::size_t place = 0; place < named; ++place) {
    const std::string& entry = entries[1 + place];
    if (entry.starts_with(kChangedMeanwhile)) {
      changed_meanwhile_[place].push_back(line_in(command));
    } else if (!entry.empty() && !entry.starts_with(kMadeMeanwhile)) {
      inputs_.insert(place);
    }
  }
  return true;
}

void NamedFiles::tell_of_doubts() const {
  if (skipped_ > 0 && !unknown_.empty()) {
    notice(fmt::format("cannot tell which files {}. If you changed one, run without --resume",
                       unknown_));
  }
  // A file that every line writes is an output.
  const auto doubtful = std::ranges::find_if(changed_meanwhile_, [&](const auto& entry) {
    return entry.first == kLinesPlace || inputs_.contains(entry.first) || skipped_ == 1;
  });
  if (doubtful == changed_meanwhile_.end()) return;
  notice(fmt::format(
      "skipping {} whose own file changed while it ran, such as {}. If you changed it, and not the "
      "tool, touch it and resume again",
      counted(doubtful->second.size(), "line"), quote(doubtful->second.front())));
}

}  // namespace fallow::cli
