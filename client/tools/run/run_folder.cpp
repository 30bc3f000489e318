#include "client/tools/run/run_folder.hpp"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <ranges>
#include <set>
#include <sstream>

#include "client/tools/cli/files.hpp"
#include "client/tools/run/command_template.hpp"
#include "client/tools/run/variables.hpp"
#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/image/mounts.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;

/// The status is last, since it says that the others are whole.
constexpr std::array kKinds{"out", "err", "status"};
constexpr std::string_view kStatusHeading = "fallow-run 1\n";
/// The record of a line that Fallow 0.4 has run.
constexpr const char* kUnchecked = "done";
constexpr std::string_view kEnvironmentKey = "environment ";
constexpr std::string_view kRefusedKey = "refused ";

/// Of a line that has succeeded.
struct Record {
  explicit Record(const std::string& text) {
    std::istringstream(text) >> output >> setting >> environment >> run >> uses;
  }

  std::string output;  ///< A digest of N.out and N.err.
  std::string setting;
  std::string environment;
  std::string run;
  std::string uses;
};

std::string short_digest(const std::vector<std::string>& parts) {
  return sha256(join(parts, "\n")).substr(0, 16);
}

std::string setting_of(const LeaseOptions& lease) {
  std::error_code ignored;
  const FileState container = state_of(fs::canonical(lease.container, ignored));
  std::vector<std::string> parts{
      fs::current_path(),
      fmt::format("{} {} {}", lease.container, container.size, container.modified)};
  for (const std::string& text : lease.mounts) {
    const wire::Mount mount = image::parse_mount(text);
    if (mount.source != mount.target)
      append(parts, {fs::weakly_canonical(mount.source, ignored), mount.target});
  }
  return short_digest(parts);
}

/// Counts the lines that must run again, to say why.
class Reruns {
 public:
  void add(const std::string& reason) {
    if (count_++ == 0) first_ = reason;
    has_others_ = has_others_ || reason != first_;
  }
  void tell() const {
    if (count_ == 0) return;
    notice(fmt::format("running {} again{} {}", counted(count_, "finished line"),
                       has_others_ ? ", the first because" : " because", first_));
  }

 private:
  std::size_t count_ = 0;
  std::string first_;
  bool has_others_ = false;
};

std::string status_text(const RunFolder::Words& command, int status) {
  return fmt::format("{}status {}\ncommand {}\n", kStatusHeading, status, shell_command(command));
}

bool is_success(std::string_view status) {
  return status.substr(kStatusHeading.size()).starts_with("status 0\n");
}

std::vector<std::size_t> indices_in(const RunFolder::Commands& commands,
                                    const std::map<std::size_t, std::size_t>& by_line) {
  std::vector<std::size_t> indices;
  indices.reserve(by_line.size());
  for (const auto& [line, old] : by_line) indices.push_back(commands.index_of(line).value());
  return indices;
}

std::string text_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

}  // namespace

std::optional<std::size_t> RunFolder::Commands::index_of(std::size_t number) const {
  const auto indices = std::views::iota(std::size_t{0}, count);
  const auto found = std::ranges::lower_bound(indices, number, {}, line);
  return found != indices.end() && line(*found) == number ? std::optional(*found) : std::nullopt;
}

RunFolder::RunFolder(std::string path, const LeaseOptions& lease)
    : folder_(std::move(path), false),
      uses_(folder_, lease.mounts),
      run_(random_hex(8)),
      setting_(setting_of(lease)) {
  for (const auto& [key, text] : folder_.records()) {
    if (const auto line = to_number<std::size_t>(key)) records_[*line] = text;
    if (key.starts_with(kEnvironmentKey))
      environments_[key.substr(kEnvironmentKey.size())] = split(text, '\n');
  }
  Environment environment = recordable_environment();
  environment_ = short_digest(environment);
  environments_[environment_] = std::move(environment);
}

std::string RunFolder::path_of(std::size_t line, const char* kind) const {
  return folder_.path_of(fmt::format("{}.{}", line, kind));
}

void RunFolder::refuse_as_input(const Commands& commands,
                                const std::set<std::size_t>& present) const {
  const auto check = [&](const std::string& word) {
    for (const std::string& name : possible_names({word})) {
      const std::string_view file = std::string_view(name).substr(name.rfind('/') + 1);
      const auto line = to_number<std::size_t>(file.substr(0, file.rfind('.')));
      std::error_code ignored;
      if (line && present.contains(*line) && std::ranges::any_of(kKinds, [&](const char* kind) {
            return fs::equivalent(name, path_of(*line, kind), ignored);
          })) {
        fail(ErrorCode::invalid_argument,
             "this batch would replace its own input {}. Choose another --output-dir", quote(name));
      }
    }
  };
  Words before;
  for (std::size_t i = 0; i < commands.count; ++i) {
    Words command = commands.words(i);
    for (std::size_t at = 0; at < command.size(); ++at) {
      if (at >= before.size() || command[at] != before[at]) check(command[at]);
    }
    before = std::move(command);
  }
}

std::string RunFolder::digest_of_output(std::size_t line) const {
  std::vector<std::string> parts;
  for (const char* kind : {"out", "err"}) {
    const FileState state = with_contents(path_of(line, kind), state_of(path_of(line, kind)));
    parts.push_back(fmt::format("{} {}", state.size, state.contents));
  }
  return short_digest(parts);
}

std::optional<ResumeCheck::Line> RunFolder::line_from(const std::string& record) const {
  const Record fields(record);
  auto entries = uses_.entries_in(fields.uses);
  const auto environment = environments_.find(fields.environment);
  if (!entries || environment == environments_.end()) return std::nullopt;
  return ResumeCheck::Line{std::move(*entries), &environment->second, fields.run};
}

ResumeCheck RunFolder::start_check() const {
  ResumeCheck check(uses_);
  for (const auto& [line, text] : records_) {
    if (const auto finished = line_from(text)) check.add_line(*finished);
  }
  return check;
}

std::string RunFolder::change_in(std::size_t line, const Words& command, ResumeCheck& check) const {
  const std::string out = path_of(line, "out");
  if (!fs::exists(out)) return quote(out) + " is gone";
  const auto found = records_.find(line);
  if (found == records_.end() ? !folder_.has_records() : found->second == kUnchecked) return "";
  const auto finished = found == records_.end() ? std::nullopt : line_from(found->second);
  if (!finished) return "its record is not complete";
  const Record record(found->second);
  if (record.output != digest_of_output(line))
    return fmt::format("{} or {} has changed", quote(out), quote(path_of(line, "err")));
  if (record.setting != setting_) return "the working directory, mounts or container have changed";
  return check.change_in(*finished, command);
}

std::set<std::size_t> RunFolder::lines_with_files() const {
  std::set<std::size_t> lines;
  for (const auto& entry : fs::directory_iterator(folder_.path_of(""))) {
    if (const auto line = to_number<std::size_t>(entry.path().stem().string())) lines.insert(*line);
  }
  return lines;
}

RunFolder::ByStatus RunFolder::read_statuses(const std::set<std::size_t>& lines) const {
  ByStatus statuses;
  for (const std::size_t line : lines) {
    if (std::string text = text_of(path_of(line, "status")); text.starts_with(kStatusHeading))
      statuses.emplace(std::move(text), line);
  }
  return statuses;
}

/// No one knows which bytes of a file a line has appended, so only the user can take them out.
void RunFolder::refuse_old_rows(const Records& dropped, const Records& all) {
  // The time and size with which the last line left each file.
  std::map<std::string, std::pair<std::int64_t, std::uint64_t>> last;
  const auto appended_by = [&](const std::string& record) {
    auto entries = uses_.entries_in(Record(record).uses).value_or(ResumeCheck::Entries());
    std::erase_if(entries, [](const UseRecords::Entry* entry) { return !has_added_rows(*entry); });
    return entries;
  };
  for (const auto& [line, record] : dropped.empty() ? dropped : all) {
    for (const auto* entry : appended_by(record))
      last[entry->path] = std::max(last[entry->path], {entry->state.modified, entry->state.size});
  }
  std::map<std::string, std::vector<std::size_t>> lines;
  for (const auto& [line, record] : dropped) {
    for (const auto* entry : appended_by(record)) lines[entry->path].push_back(line);
  }
  std::vector<std::string> problems;
  for (const auto& [path, some] : lines) {
    const FileState now = state_of(path);
    const std::string key = std::string(kRefusedKey) + path;
    const std::string version = fmt::format("{} {}", now.size, now.changed);
    const auto refused = folder_.records().find(key);
    if (now.size < last[path].second ||
        (refused != folder_.records().end() && refused->second != version))
      continue;
    folder_.record(key, version);
    problems.push_back(fmt::format("{} has what {} appended, such as line {} of the earlier list",
                                   quote(path), counted(some.size(), "line"), some.front()));
  }
  if (problems.empty()) return;
  fail(ErrorCode::invalid_argument,
       "old results would stay beside the new ones: {}. Those lines must run again, or have left "
       "the list. Delete their rows, or the whole file to have it made again, or `touch` it to "
       "keep them. Then resume again",
       join(problems, "; "));
}

/// What a line that has left the list has written is no longer the batch's own doing.
std::set<std::string> RunFolder::forget_unlisted(const Commands& commands,
                                                 const ByStatus& by_status) {
  std::set<std::string> unfinished;
  if (!folder_.has_records()) return unfinished;
  std::map<std::size_t, std::string> listed;
  std::set<std::string> tried = uses_.tried_commands();
  std::set<std::size_t> matched;
  for (std::size_t i = 0;
       i < commands.count && (matched.size() < by_status.size() || !tried.empty()); ++i) {
    const Words command = commands.words(i);
    const auto [first, last] = by_status.equal_range(status_text(command, 0));
    if (auto digest = tried.extract(tried.empty() ? "" : short_digest(command));
        digest && first == last)
      unfinished.insert(std::move(digest));
    for (auto entry = first; entry != last && matched.insert(entry->second).second; ++entry)
      listed.insert(records_.extract(entry->second));
  }
  records_ = std::move(listed);
  return unfinished;
}

RunFolder::OldNumbers RunFolder::find_done(const Commands& commands, ByStatus by_status,
                                           ResumeCheck& check) const {
  OldNumbers old_numbers;
  Reruns reruns;
  for (std::size_t i = 0; i < commands.count && !by_status.empty(); ++i) {
    const std::size_t line = commands.line(i);
    const Words command = commands.words(i);
    std::string change;
    const auto is_good = [&](const auto& entry) {
      return (change = change_in(entry.second, command, check)).empty();
    };
    const auto [first, last] = by_status.equal_range(status_text(command, 0));
    // A repeat of a command that has not ended must not take the result of a later one.
    const auto may_take = [&](const auto& entry) {
      if (entry.second <= line) return true;
      const auto now = commands.index_of(entry.second);
      return !now || commands.words(*now) != command;
    };
    if (const auto found = std::find_if(
            first, last, [&](const auto& entry) { return may_take(entry) && is_good(entry); });
        found != last) {
      old_numbers[line] = found->second;
      by_status.erase(found);
    } else if (!change.empty()) {
      reruns.add(change);
    }
  }
  reruns.tell();
  return old_numbers;
}

std::vector<std::size_t> RunFolder::look_for_done(const Commands& commands) {
  ByStatus by_status = read_statuses(lines_with_files());
  std::erase_if(by_status, [](const auto& entry) { return !is_success(entry.first); });
  forget_unlisted(commands, by_status);
  ResumeCheck check = start_check();
  return indices_in(commands, find_done(commands, std::move(by_status), check));
}

std::vector<std::size_t> RunFolder::take_over(const Commands& commands, bool resumes) {
  const std::set<std::size_t> present = lines_with_files();
  if (!present.empty()) refuse_as_input(commands, present);
  ByStatus by_status = read_statuses(present);
  std::set<std::size_t> earlier;
  for (const auto& [line, record] : records_) earlier.insert(line);
  for (const auto& [text, line] : by_status) earlier.insert(line);
  std::erase_if(by_status, [&](const auto& entry) { return !resumes || !is_success(entry.first); });
  const Records finished = resumes ? records_ : Records();
  const std::set<std::string> unfinished = forget_unlisted(commands, by_status);

  ResumeCheck check = start_check();
  const OldNumbers old_numbers = find_done(commands, std::move(by_status), check);
  Records dropped = finished;
  for (const auto& [line, old] : old_numbers) {
    dropped.erase(old);
    earlier.erase(old);
  }
  refuse_old_rows(dropped, finished);
  for (const std::size_t line : earlier) {
    // A line that is about to run would replace them anyway.
    const bool runs = commands.index_of(line) && !old_numbers.contains(line);
    for (const char* kind : kKinds | std::views::reverse) {
      if (runs) unlink(path_of(line, kind).c_str());
      folder_.set_aside(fmt::format("{}.{}", line, kind));
    }
  }
  folder_.tell_of_set_aside();
  check.tell_of_doubts();
  renumber(old_numbers, unfinished);
  return indices_in(commands, old_numbers);
}

std::vector<std::size_t> RunFolder::no_longer_done(const Commands& commands) {
  ResumeCheck check = start_check();
  Reruns reruns;
  std::vector<std::size_t> indices;
  Records dropped;
  for (std::size_t i = 0; i < commands.count; ++i) {
    const std::size_t line = commands.line(i);
    const std::string change = change_in(line, commands.words(i), check);
    if (change.empty()) continue;
    reruns.add(change);
    indices.push_back(i);
    dropped[line] = records_[line];
  }
  reruns.tell();
  refuse_old_rows(dropped, records_);
  run_ = random_hex(8);
  return indices;
}

void RunFolder::move(const std::string& from, const std::string& to) const {
  for (const char* kind : kKinds) {
    const std::string target = folder_.path_of(to + "." + kind);
    if (rename(folder_.path_of(from + "." + kind).c_str(), target.c_str()) != 0 && errno != ENOENT)
      fail_to_write(target);
  }
}

void RunFolder::renumber(const OldNumbers& old_numbers, const std::set<std::string>& unfinished) {
  std::map<std::size_t, std::string> kept;
  std::vector<std::string> uses;
  std::set<std::string> environments{environment_};
  for (const auto& [line, old] : old_numbers) {
    const Record record(kept[line] = records_.contains(old) ? records_.at(old) : kUnchecked);
    uses.push_back(record.uses);
    if (!record.environment.empty()) environments.insert(record.environment);
  }
  records_ = std::move(kept);
  std::map<std::string, std::string> all = uses_.keep_only(std::move(uses), unfinished);
  for (const std::string& digest : environments)
    all[std::string(kEnvironmentKey) + digest] = join(environments_.at(digest), "\n");
  std::map<std::string, std::string> staying = all;
  for (const auto& [line, old] : old_numbers) {
    all[std::to_string(line)] = records_.at(line);
    staying[std::to_string(line)] = line == old ? records_.at(line) : "";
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

void RunFolder::on_files(const ToolFrame& head, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  const std::string& command = running_[head.task];
  if (head.kind != ToolFrame::Kind::read)
    return uses_.add_name(command, std::string(bytes), head.kind == ToolFrame::Kind::removed);
  std::vector<ReportedUse> uses;
  for (std::size_t end = 0; (end = bytes.find('\0', sizeof(FileUse))) != std::string::npos;
       bytes.remove_prefix(end + 1)) {
    auto& [use, path, names] = uses.emplace_back();
    std::memcpy(static_cast<void*>(&use), bytes.data(), sizeof use);
    path = bytes.substr(sizeof use, end - sizeof use);
  }
  uses_.add_reads_of_try(command, uses);
}

bool RunFolder::has_succeeded(std::size_t line, const Words& command) const {
  return text_of(path_of(line, "status")) == status_text(command, 0) &&
         fs::exists(path_of(line, "out"));
}

void RunFolder::begin(std::size_t line, const Words& command, bool keeps_output) {
  const std::lock_guard lock(mutex_);
  running_[line] = short_digest(command);
  folder_.record(std::to_string(line), "");
  for (const char* kind : kKinds | std::views::drop(keeps_output ? 2 : 0))
    unlink(path_of(line, kind).c_str());
}

void RunFolder::finish(std::size_t line, const Words& command, int status,
                       const std::vector<ReportedUse>& uses) {
  for (const char* kind : {"out", "err"}) {
    if (!create_file(path_of(line, kind), 0)) fail_to_write(path_of(line, kind));
  }
  OutputFile(path_of(line, "status")).commit(status_text(command, status));
  const std::string output = digest_of_output(line);
  const std::lock_guard lock(mutex_);
  running_.erase(line);
  if (status != 0) return;
  records_[line] =
      join({output, setting_, environment_, run_, uses_.add(short_digest(command), uses)}, " ");
  folder_.record(std::to_string(line), records_[line]);
}

}  // namespace fallow::cli
