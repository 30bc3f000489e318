#include "client/tools/run/resume_check.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <ranges>

#include "client/tools/run/variables.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;
using Type = FileState::Type;

constexpr Bytes kLargestScript = 256 * kKiB;
constexpr Bytes kLargestProgram = 256 * kMiB;

std::string shown(const std::string& path) {
  const std::string here = fs::current_path().native() + "/";
  return quote(path.starts_with(here) ? path.substr(here.size()) : path);
}

std::string describe_change(const UseRecords::Entry& entry, const FileState& now) {
  if (entry.state.type == Type::unsteady) return shown(entry.path) + " changed during the run";
  if (entry.state.type == Type::absent) return shown(entry.path) + " is new";
  return shown(entry.path) + (now.type == Type::absent ? " is gone" : " has changed");
}

/// People empty these, and expect no work to be repeated for it.
bool is_a_log(const fs::path& path) { return path.stem() == "log" || path.extension() == ".log"; }

/// With `is_module`, only in quotes or on a line that imports.
bool has_word(std::string_view text, std::string_view word, bool is_module) {
  const auto is_letter = [&](std::size_t at) {
    return at < text.size() &&
           (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  for (std::size_t at = 0; (at = text.find(word, at)) != std::string::npos; ++at) {
    if (is_letter(at - 1) || is_letter(at + word.size())) continue;
    if (!is_module || (at > 0 && (text[at - 1] == '"' || text[at - 1] == '\''))) return true;
    const std::size_t start = text.rfind('\n', at) + 1;
    if (text.substr(start, text.find('\n', at) - start).find("import") != std::string::npos)
      return true;
  }
  return false;
}

}  // namespace

bool has_added_rows(const UseRecords::Entry& entry) {
  return entry.use == Use::appended && entry.state.size > 0 && !is_a_log(entry.path);
}

ResumeCheck::ResumeCheck(const UseRecords& records)
    : records_(records),
      environment_(recordable_environment()),
      code_in_variables_(code_in_variables()) {}

void ResumeCheck::add_line(const Line& line) {
  for (const Entry* entry : line.entries) {
    if (entry->use == Use::read) users_[entry->path].has_reader = true;
    if (!is_write(entry->use)) continue;
    Users& users = users_[entry->path];
    ++users.writers;
    if (entry->state.size > 0) users.least_size = std::min(users.least_size, entry->state.size);
    users.writes[entry].insert(line.run);
  }
}

ResumeCheck::Verdict ResumeCheck::on_listing(const Entry& entry) const {
  Verdict verdict;
  for (const std::string& name : records_.changes_since(entry)) {
    const fs::path path = fs::path(entry.path) / name;
    const bool is_new = state_of(path).type != Type::absent;
    if (entry.use == Use::listed)
      return {shown(path) + (is_new ? " is new" : " is gone") + " in a folder that was listed"};
    if (is_new && (!path.has_extension() || path.extension() == ".py" || path.extension() == ".so"))
      verdict.new_modules.push_back(name);
  }
  return verdict;
}

ResumeCheck::Verdict ResumeCheck::on_write(const Entry& entry, const FileState& now) {
  const Users& users = users_[entry.path];
  const auto shared = [&] {
    return fmt::format("{}, which several lines write, is not as they left it", shown(entry.path));
  };
  const auto writes = std::views::keys(users.writes);
  // Not if it has been emptied, or cut down to its heading.
  const bool has_some_results = now.size >= users.least_size;
  // Lines that were cut short may have added more.
  if (entry.use == Use::appended && entry.state.type == Type::file) {
    if (now.size >= entry.state.size) return {};
    if (is_a_log(entry.path) && (users.writers > 1 || now.type == Type::file))
      return {.doubt = fmt::format("the log {} is gone or shorter", shown(entry.path))};
    if (users.writers > 1 && has_some_results) return {.doubt = shared()};
    return {describe_change(entry, now)};
  }
  const auto [as_left, is_new] = is_as_a_writer_left_it_.try_emplace(entry.path);
  if (is_new) {
    as_left->second = std::ranges::any_of(
        writes, [&](const Entry* write) { return is_same(write->state, entry.path, now); });
  }
  // If some lines only read it, then others took the user's edit for their own.
  if (entry.use == Use::updated && users.has_reader) return {shown(entry.path) + " has changed"};
  if (as_left->second && entry.use == Use::updated) {
    return {.doubt =
                fmt::format("{} changed while a line had it open for writing", shown(entry.path))};
  }
  if (as_left->second) return {};
  const bool is_a_cache = std::ranges::all_of(writes, [&](const Entry* write) {
    return write->use == Use::built || (write->use == Use::written && users.has_reader);
  });
  if (users.writers > 1 && !is_a_cache && now.type != Type::absent) return {.doubt = shared()};
  return {describe_change(entry, now)};
}

ResumeCheck::Verdict ResumeCheck::on_read(const Entry& entry, const FileState& now) {
  if (is_same(entry.state, entry.path, now)) return {};
  // Another line's lock or temporary file.
  const std::optional<bool> is_removed = records_.is_removed_by_a_line(entry.path);
  if (now.type == Type::absent && is_removed == true) return {};
  // SQLite's log counts if it has a change in it, and no line that was cut short has left it.
  if (entry.state.type == Type::absent && entry.path.ends_with("-wal") &&
      (now.size == 0 || is_removed == false))
    return {};
  Verdict verdict{describe_change(entry, now)};
  for (const auto& [write, runs] : users_[entry.path].writes) {
    if (write->use != Use::updated && is_same(write->state, entry.path, now))
      verdict.own_runs.insert(runs.begin(), runs.end());
  }
  if (entry.use == Use::read)
    verdict.doubt = fmt::format("another line changed {} after one had read it", shown(entry.path));
  return verdict;
}

const ResumeCheck::Verdict& ResumeCheck::verdict_on(const Entry& entry) {
  const auto [known, is_new] = verdicts_.try_emplace(&entry);
  Verdict& verdict = known->second;
  if (!is_new) return verdict;
  if (entry.use == Use::unseen) {
    verdict.doubt = fmt::format("not all of a line's files are known, since {}", entry.path);
  } else if (is_listing(entry.use)) {
    verdict = on_listing(entry);
  } else {
    const FileState now = state_of(entry.path);
    verdict = is_write(entry.use) ? on_write(entry, now) : on_read(entry, now);
  }
  return verdict;
}

bool ResumeCheck::code_mentions(const Entry& entry, const std::string& word, bool is_module) {
  const bool is_python = entry.path.ends_with(".py");
  if (entry.state.type != Type::file || entry.use != Use::read) return false;
  // Any large program has every short word, and a shell has many that only its scripts use.
  const bool is_shell = entry.path.ends_with("/bin/bash") || entry.path.ends_with("/bin/dash");
  if (is_shell || (is_within(entry.path, "/usr/bin") && word.size() < 4)) return false;
  const auto [known, is_new] = mentions_.try_emplace({entry.path, word, is_module});
  if (!is_new) return known->second;
  const bool is_program = !is_module && (entry.path.find(".so") != std::string::npos ||
                                         access(entry.path.c_str(), X_OK) == 0);
  if (!is_python && entry.state.size > (is_program ? kLargestProgram : kLargestScript))
    return false;
  std::string text(entry.state.size, '\0');
  std::ifstream(entry.path).read(text.data(), std::ssize(text));
  return known->second = has_word(text, word, is_module);
}

/// A PATH that has changed matters only if it leads to another program.
std::string ResumeCheck::change_in_programs(const Entries& entries,
                                            const Environment& environment) {
  for (const Entry* entry : entries) {
    if (is_write(entry->use) || entry->state.type == Type::folder) continue;
    const std::string name = entry->path.substr(entry->path.rfind('/') + 1);
    const auto [is_other, is_new] = is_other_program_.try_emplace({&environment, entry});
    if (is_new) {
      const std::string was = find_program(name, environment);
      const std::string is = find_program(name);
      std::error_code ignored;
      is_other->second =
          was != is && !fs::equivalent(was, is, ignored) &&
          (entry->state.type == Type::absent ? was.empty()
                                             : fs::equivalent(was, entry->path, ignored));
    }
    if (is_other->second) return fmt::format("PATH leads to another {}", quote(name));
  }
  return "";
}

ResumeCheck::Verdict ResumeCheck::on_variables(const Line& line, const std::string& command) {
  const auto is_mentioned = [&](const std::string& word) {
    return has_word(command, word, false) || has_word(code_in_variables_, word, false) ||
           std::ranges::any_of(
               line.entries, [&](const Entry* code) { return code_mentions(*code, word, false); });
  };
  Verdict verdict;
  for (const std::string& name : changed_variables(*line.environment, environment_)) {
    if (name == "PATH") {
      verdict.change = change_in_programs(line.entries, *line.environment);
    } else if (is_always_read(name) || std::ranges::any_of(spellings_of(name), is_mentioned)) {
      verdict.change = fmt::format("the variable {} has changed", quote(name));
    } else {
      verdict.doubt = fmt::format("{} has changed, a variable that no code mentions", quote(name));
    }
    if (!verdict.change.empty()) break;
  }
  return verdict;
}

std::string ResumeCheck::change_in(const Line& line, const std::vector<std::string>& command) {
  const std::string text = join(command, "\n");
  const auto is_imported = [&](const std::string& module) {
    return std::ranges::count(command, module) > 0 || has_word(text, module, true) ||
           std::ranges::any_of(
               line.entries, [&](const Entry* code) { return code_mentions(*code, module, true); });
  };
  std::map<std::optional<Use>, std::string_view> doubts;
  for (const Entry* entry : line.entries) {
    const Verdict& verdict = verdict_on(*entry);
    if (!verdict.change.empty() && !verdict.own_runs.contains(line.run)) return verdict.change;
    if (!verdict.doubt.empty()) doubts[entry->use] = verdict.doubt;
    for (const std::string& file : verdict.new_modules) {
      if (!file.starts_with('.') &&
          std::ranges::any_of(spellings_of(file.substr(0, file.find('.'))), is_imported))
        return fmt::format("Python would now find {}", shown(entry->path + "/" + file));
    }
  }
  const Verdict variables = on_variables(line, text);
  if (!variables.change.empty()) return variables.change;
  if (!variables.doubt.empty()) doubts[std::nullopt] = variables.doubt;
  for (const auto& [use, doubt] : doubts)
    doubts_[use] = {doubts_[use].first + 1, std::string(doubt)};
  return "";
}

void ResumeCheck::tell_of_doubts() const {
  for (const auto& [use, doubt] : doubts_) {
    notice(fmt::format("skipping {}, although {}. If you changed an input, run without --resume",
                       counted(doubt.first, "line"), doubt.second));
  }
}

}  // namespace fallow::cli
