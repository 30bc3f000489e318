#include "client/tools/cli/run_folder.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <ranges>
#include <set>
#include <sstream>

#include "client/tools/cli/files.hpp"
#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;

/// The status is last, since it says that the others are whole.
constexpr std::array kKinds{"out", "err", "status"};
constexpr std::string_view kStatusHeading = "fallow-run 1\n";
/// The record of a line that Fallow 0.4 has run.
constexpr const char* kUnchecked = "done";

std::string status_text(RunFolder::Words command, int status) {
  std::ranges::transform(command, command.begin(), shell_word);
  return fmt::format("{}status {}\ncommand {}\n", kStatusHeading, status, join(command, " "));
}

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace

std::string RunFolder::path_of(std::size_t line, const char* kind) const {
  return folder_.path_of(fmt::format("{}.{}", line, kind));
}

void RunFolder::refuse_as_input(const Words& command) const {
  for (const fs::path file : files_.paths_in(command)) {
    const auto line = to_number<std::size_t>(file.stem().string());
    std::error_code ignored;
    if (line && std::ranges::any_of(kKinds, [&](const char* kind) {
          return fs::equivalent(file, path_of(*line, kind), ignored);
        })) {
      fail(ErrorCode::invalid_argument,
           "this batch would replace its own input {}. Choose another --output-dir",
           quote(file.string()));
    }
  }
}

std::string RunFolder::sizes_of(std::size_t line) const {
  std::error_code absent;
  return fmt::format("{}+{} ", fs::file_size(path_of(line, "out"), absent),
                     fs::file_size(path_of(line, "err"), absent));
}

bool RunFolder::is_still_done(std::size_t line, const Words& command) {
  if (!fs::exists(path_of(line, "out"))) return false;
  const auto record = folder_.records().find(std::to_string(line));
  if (record == folder_.records().end()) return !folder_.has_records();
  const std::string sizes = sizes_of(line);
  return record->second == kUnchecked ||
         (record->second.starts_with(sizes) &&
          files_.are_as_recorded(command, record->second.substr(sizes.size())));
}

std::vector<std::size_t> RunFolder::take_over(const std::map<std::size_t, Words>& commands,
                                              bool resumes) {
  for (const auto& [line, command] : commands) refuse_as_input(command);
  std::set<std::size_t> earlier;
  std::multimap<std::string, std::size_t> by_status;
  for (const auto& [name, origin] : folder_.records()) {
    if (const auto line = to_number<std::size_t>(name)) earlier.insert(*line);
  }
  for (const auto& entry : fs::directory_iterator(folder_.path_of(""))) {
    const auto line = to_number<std::size_t>(entry.path().stem().string());
    if (!line || entry.path() != path_of(*line, "status")) continue;
    if (std::string text = text_of(entry.path()); text.starts_with(kStatusHeading)) {
      earlier.insert(*line);
      if (resumes) by_status.emplace(std::move(text), *line);
    }
  }

  std::map<std::size_t, std::size_t> old_numbers;
  for (const auto& [line, command] : commands) {
    const auto is_good = [&](const auto& entry) { return is_still_done(entry.second, command); };
    const auto [first, last] = by_status.equal_range(resumes ? status_text(command, 0) : "");
    if (const auto found = std::find_if(first, last, is_good); found != last) {
      earlier.erase(old_numbers[line] = found->second);
      by_status.erase(found);
    }
  }
  for (const std::size_t line : earlier) {
    for (const char* kind : kKinds | std::views::reverse) {
      // A line that is about to run would replace them anyway.
      if (commands.contains(line) && !old_numbers.contains(line))
        unlink(path_of(line, kind).c_str());
      folder_.set_aside(fmt::format("{}.{}", line, kind));
    }
  }
  folder_.tell_of_set_aside();
  files_.tell_of_doubts();
  renumber(old_numbers);
  const auto lines = std::views::keys(old_numbers);
  return {lines.begin(), lines.end()};
}

void RunFolder::move(const std::string& from, const std::string& to) const {
  for (const char* kind : kKinds) {
    const std::string target = folder_.path_of(to + "." + kind);
    if (rename(folder_.path_of(from + "." + kind).c_str(), target.c_str()) != 0 && errno != ENOENT)
      fail_to_write(target);
  }
}

void RunFolder::renumber(const std::map<std::size_t, std::size_t>& old_numbers) {
  std::map<std::string, std::string> staying;
  std::map<std::string, std::string> all;
  for (const auto& [line, old] : old_numbers) {
    const auto record = folder_.records().find(std::to_string(old));
    all[std::to_string(line)] = record == folder_.records().end() ? kUnchecked : record->second;
    staying[std::to_string(line)] = line == old ? all[std::to_string(line)] : "";
    staying.emplace(std::to_string(old), "");
  }
  // Should this be cut short, those that were moving only run again.
  folder_.replace_records(staying);
  for (const bool is_leaving : {true, false}) {
    for (const auto& [line, old] : old_numbers) {
      const std::string between = fmt::format(".fallow/{}", line);
      if (line == old) continue;
      is_leaving ? move(std::to_string(old), between) : move(between, std::to_string(line));
    }
  }
  folder_.replace_records(all);
}

void RunFolder::begin(std::size_t line, const Words& command) {
  folder_.record(std::to_string(line), "");
  for (const char* kind : kKinds) unlink(path_of(line, kind).c_str());
  running_[line] = files_.state_of(command);
}

void RunFolder::finish(std::size_t line, const Words& command, int status) {
  const NamedFiles::State before = std::move(running_.extract(line).mapped());
  for (const char* kind : {"out", "err"}) {
    if (!std::ofstream(path_of(line, kind), std::ios::app)) fail_to_write(path_of(line, kind));
  }
  OutputFile(path_of(line, "status")).commit(status_text(command, status));
  if (status != 0) return;
  folder_.record(std::to_string(line), sizes_of(line) + files_.record_of(command, before));
}

}  // namespace fallow::cli
