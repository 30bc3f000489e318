#include "client/tools/run/used_files.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;
using Kind = FileAccess::Kind;
using Type = FileState::Type;

constexpr std::size_t kMostFiles = 100'000;
constexpr std::size_t kMostListedNames = 1'000'000;
constexpr int kMostLinks = 40;
constexpr FileState kUnsteady{Type::unsteady};

bool is_kernels(std::string_view path) {
  return is_within(path, "/proc") || is_within(path, "/sys") ||
         (is_within(path, "/dev") && !is_within(path, "/dev/shm"));
}

std::string start_of(const std::string& path) {
  std::string start(256, '\0');
  if (state_of(path).type == Type::file) std::ifstream(path).read(start.data(), 255);
  return start;
}

bool is_sqlites(std::string_view path, std::string_view ending) {
  return path.ends_with(ending) &&
         start_of(std::string(path.substr(0, path.size() - ending.size())))
             .starts_with("SQLite format");
}

/// Python's compiled modules and the indexes of Git and SQLite, whose sources count; and Java's
/// list of running programs.
bool is_a_runtimes(std::string_view path) {
  return is_sqlites(path, "-shm") ||
         std::ranges::any_of(
             std::array{"/__pycache__", "/.git/index", "/hsperfdata_"},
             [&](const char* part) { return path.find(part) != std::string::npos; });
}

std::string module_name_in(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return std::string(name.substr(0, name.find('.')));
}

/// Every line reads the same programs and references, so most hashes are kept.
FileState with_known_contents(const std::string& path, const FileState& state) {
  static std::unordered_map<std::string, FileState> known;
  if (state.size <= FileState::kMostCompared && !path.ends_with(".py"))
    return with_contents(path, state);
  if (known.size() >= 4096) known.clear();
  FileState& last = known[path];
  if (last.contents == 0 || last.size != state.size || last.modified != state.modified ||
      last.changed != state.changed)
    last = with_contents(path, state);
  return last;
}

/// The kernel opens it, with no system call of the tool's.
std::string interpreter_of(const std::string& script) {
  const std::string start = start_of(script);
  const std::size_t first = start.find_first_not_of(" \t", 2);
  if (!start.starts_with("#!") || start[first] != '/') return "";
  return start.substr(first, start.find_first_of(std::string_view(" \t\n\0", 4), first) - first);
}

/// A line's files are in few folders, so each is examined once.
class FolderIdentities {
 public:
  std::uint64_t above(const std::string& path) {
    const auto [identity, is_new] = known_.try_emplace(path.substr(0, path.rfind('/')));
    if (is_new) identity->second = identity_of_folder(path);
    return identity->second;
  }

 private:
  std::unordered_map<std::string, std::uint64_t> known_;
};

}  // namespace

UsedFiles::UsedFiles(const std::vector<std::string>& command, OnName on_name_changed,
                     std::string own_folder)
    : command_(command),
      on_name_changed_(std::move(on_name_changed)),
      own_folder_(std::move(own_folder)) {
  std::error_code ignored;
  directory_ = fs::current_path(ignored);
  for (const std::string& name : possible_names(command)) {
    if (is_systems(name)) named_.insert(fs::weakly_canonical(name, ignored));
  }
}

void UsedFiles::add(const FileAccess& access) {
  if (access.kind == Kind::unseen) return lose_sight(access.path);
  if (files_.size() >= kMostFiles || listed_names_ >= kMostListedNames)
    return lose_sight("it uses too many files");
  searches_.add(access);
  note(access);
}

void UsedFiles::note(const FileAccess& access) {
  const bool is_of_name =
      access.kind == Kind::make || access.kind == Kind::remove || access.kind == Kind::rename;
  int links = 0;
  const std::string path = resolve(access.path, !is_of_name, links);
  if (is_of_name) resolved_folders_.clear();
  if (access.kind == Kind::rename) return rename(resolve(access.old_path, false, links), path);
  if (access.kind == Kind::list) return list(path);
  if (access.kind == Kind::look && path.ends_with(".py"))
    last_sources_[module_name_in(access.path)] = path;
  if (access.kind == Kind::look || access.kind == Kind::open_folder) return look(path);
  // Python only looks at a source that it has compiled before.
  if (path.ends_with(".pyc")) {
    if (const auto source = last_sources_.extract(module_name_in(path))) read(source.mapped());
  }
  if (access.kind == Kind::run || (access.kind == Kind::read && !access.creates)) {
    read(path);
    if (const std::string program = access.kind == Kind::run ? interpreter_of(path) : "";
        !program.empty())
      read(resolve(program, true, links));
    return;
  }
  if (!is_kernels(path)) note_write(path, access);
}

void UsedFiles::note_write(const std::string& path, const FileAccess& access) {
  if (access.kind == Kind::set_mode) {
    if (File* file = file_at(path)) file->has_new_mode = true;
    return;
  }
  const bool exists = state_of(path).type != Type::absent;
  // It fails for as long as its folder is absent.
  if (!exists) look(fs::path(path).parent_path());
  if (access.kind == Kind::remove) return exists ? write(path, access.kind) : void();
  if (access.kind == Kind::make) return exists ? look(path) : write(path, access.kind);
  if (!exists) return access.creates ? write(path, access.kind) : look(path);
  if (access.kind == Kind::read || access.kind == Kind::update ||
      access.kind == Kind::read_and_append)
    read(path);
  if (access.kind != Kind::read && ::access(path.c_str(), W_OK) == 0) write(path, access.kind);
}

std::string UsedFiles::resolve(std::string_view path, bool follows, int& links) {
  while (path.ends_with('/')) path.remove_suffix(1);
  const std::size_t slash = path.rfind('/');
  if (slash == std::string::npos) return "/";
  const std::string given(path.substr(0, slash));
  auto known = resolved_folders_.find(given);
  if (known == resolved_folders_.end()) {
    std::string resolved = resolve(given, true, links);
    if (resolved_folders_.size() >= kMostFiles) resolved_folders_.clear();
    known = resolved_folders_.emplace(given, std::move(resolved)).first;
  }
  std::string folder = known->second;
  const std::string_view name = path.substr(slash + 1);
  if (name == ".") return folder;
  if (name == "..") return fs::path(folder).parent_path();
  std::string whole = fmt::format("{}/{}", folder == "/" ? "" : folder, name);
  // The kernel's links would lead to the worker's own descriptors.
  if (!follows || is_kernels(whole)) return whole;
  std::error_code is_no_link;
  const fs::path target = fs::read_symlink(whole, is_no_link);
  if (is_no_link || ++links > kMostLinks) return whole;
  look(whole);
  return resolve((folder / target).native(), true, links);
}

UsedFiles::File* UsedFiles::file_at(const std::string& path) {
  if (is_kernels(path) || is_a_runtimes(path) ||
      (!own_folder_.empty() && is_within(path, own_folder_)) ||
      (is_systems(path) && !named_.contains(path) && !is_within(path, directory_)))
    return nullptr;
  const auto [entry, is_new] = files_.try_emplace(path);
  if (is_new) entry->second.before = state_of(path);
  return &entry->second;
}

void UsedFiles::look(const std::string& path) {
  if (File* file = file_at(path); file != nullptr && !file->is_written())
    file->is_looked_for = true;
}

void UsedFiles::read(const std::string& path) {
  File* file = file_at(path);
  if (file == nullptr) return;
  // The line may have waited for another to make it.
  const bool was_absent = file->before.type == Type::absent && !file->is_written();
  if (std::exchange(file->is_read, true) && !was_absent) return;
  if (was_absent) file->before = state_of(path);
  if (!file->is_written()) file->is_looked_for = true;
  if (!file->is_replaced) file->before = with_known_contents(path, file->before);
  if (!file->is_written() && file->before.type == Type::file) new_reads_.push_back(path);
}

void UsedFiles::write(const std::string& path, Kind kind) {
  if (!own_folder_.empty() && is_within(path, own_folder_)) {
    if (kind == Kind::truncate && own_emptied_.size() < kMostFiles) own_emptied_.insert(path);
    if (kind == Kind::append && own_emptied_.contains(path)) saves_in_parts_ = true;
  }
  File* file = file_at(path);
  if (file == nullptr) return;
  if (!file->is_written()) {
    file->is_read_first = file->is_read && file->before.type == Type::file;
    file->is_unsteady = file->is_read && !is_same(file->before, path, state_of(path));
  }
  if (kind == Kind::remove || file->is_removed ||
      (!file->is_written() && file->before.type == Type::absent))
    on_name_changed_(path, kind == Kind::remove);
  file->is_removed = kind == Kind::remove;
  if (kind == Kind::append || kind == Kind::read_and_append) {
    file->is_appended = true;
  } else if (kind == Kind::update) {
    file->is_updated = true;
  } else if (kind == Kind::modify) {
    file->is_modified = true;
  } else {
    file->is_replaced = true;
  }
}

void UsedFiles::rename(const std::string& from, const std::string& to) {
  if (state_of(from).type == Type::absent) return look(from);
  std::vector<std::string> inside{""};
  for (auto entry = files_.lower_bound(from + "/");
       entry != files_.end() && is_within(entry->first, from); ++entry) {
    if (state_of(entry->first).type != Type::absent)
      inside.push_back(entry->first.substr(from.size()));
  }
  for (const std::string& rest : inside) {
    write(from + rest, Kind::remove);
    write(to + rest, Kind::rename);
  }
}

void UsedFiles::list(const std::string& path) {
  if (file_at(path) == nullptr || listings_.contains(path)) return;
  listed_names_ += (listings_[path] = names_in(path)).size();
}

/// The files that the command names are then the best that is known.
void UsedFiles::lose_sight(const std::string& reason) {
  if (!unseen_.empty()) return;
  unseen_ = reason;
  for (const std::string& name : possible_names(command_)) {
    const fs::path path = fs::path(directory_) / name;
    const bool is_program = ::access(path.c_str(), X_OK) == 0;
    note({0, is_program ? Kind::read : Kind::update, path, !is_program});
    if (name.find('/') != std::string::npos) continue;
    if (const std::string program = find_program(name); !program.empty())
      note({0, Kind::read, program});
  }
}

std::optional<FileUse> UsedFiles::use_of(const std::string& path, const File& file) const {
  FileState before = file.before;
  if (!file.is_written() && before.type != Type::file) return FileUse{Use::looked, before};
  const FileState after = state_of(path);
  if (file.has_new_mode) before.is_executable = after.is_executable;
  const bool is_untouched = after.size == before.size && after.modified == before.modified;
  if (!file.is_written())
    return FileUse{file.is_read ? Use::read : Use::looked, is_untouched ? before : kUnsteady};
  // SQLite's latest changes are in that file for as long as any connection is open.
  if (after.size == 0 && is_sqlites(path, "-wal")) return FileUse{Use::looked};
  if (before.type == Type::absent && after.type == Type::absent) return std::nullopt;
  // Such as a lock that another line has taken since.
  if (file.is_removed && after.type != Type::absent)
    return after == before ? std::optional(FileUse{Use::looked, before}) : std::nullopt;
  // Also if it was written again with the same bytes, as by a `sed -i` that finds nothing.
  const bool has_read_it = file.is_replaced ? file.is_read_first : file.is_read;
  if (has_read_it && !file.is_unsteady && is_same(before, path, after))
    return FileUse{Use::read, before};
  return write_of(path, file, after);
}

FileUse UsedFiles::write_of(const std::string& path, const File& file,
                            const FileState& after) const {
  const bool is_rewritten = file.is_replaced || file.is_modified;
  if (!is_rewritten && !file.is_updated && !file.is_read) {
    const bool has_added = after.type != Type::file || after.size != file.before.size;
    return FileUse{Use::appended, has_added ? after : FileState{Type::file}};
  }
  const auto has_written = [&](const char* ending) {
    const auto other = files_.find(path + ending);
    return other != files_.end() && other->second.is_written();
  };
  Use use = file.is_read_first ? Use::revised : Use::written;
  // SQLite's journal shows that the change is the line's own.
  if (file.is_updated && !is_rewritten && !has_written("-journal") && !has_written("-wal"))
    use = Use::updated;
  if (file.before.type == Type::absent) use = file.is_looked_for ? Use::built : Use::written;
  return FileUse{use, file.is_unsteady ? kUnsteady : with_contents(path, after)};
}

std::vector<ReportedUse> UsedFiles::take_reads() {
  std::vector<ReportedUse> uses;
  FolderIdentities identities;
  for (const std::string& path : std::exchange(new_reads_, {})) {
    const File& file = files_.at(path);
    if (!file.is_written())
      uses.emplace_back(FileUse{Use::read, file.before, identities.above(path)}, path,
                        std::vector<std::string>());
  }
  return uses;
}

std::vector<std::string> UsedFiles::emptied_and_appended() const {
  std::vector<std::string> paths;
  for (const auto& [path, file] : files_) {
    if (file.is_replaced && file.is_appended && !file.is_removed) paths.push_back(path);
  }
  return paths;
}

/// A file that two tries have read in different states gets both, so it counts as changed.
void UsedFiles::add_earlier(std::vector<ReportedUse>& uses) const {
  for (auto [use, path, names] : earlier_) {
    const auto file = files_.find(path);
    if (file != files_.end() && file->second.is_written()) continue;
    if (is_write(use.use)) {
      // That try may have written more after its checkpoint.
      use.state = with_contents(path, state_of(path));
    } else if (is_listing(use.use)) {
      if (const auto own = listings_.find(path); own != listings_.end() && own->second == names)
        continue;
    } else if (file != files_.end() && file->second.before == use.state) {
      continue;
    }
    uses.emplace_back(use, std::move(path), std::move(names));
  }
}

std::vector<ReportedUse> UsedFiles::so_far() const {
  std::vector<ReportedUse> uses;
  FolderIdentities identities;
  for (const auto& [path, file] : files_) {
    auto use = use_of(path, file);
    if (!use) continue;
    use->folder = identities.above(path);
    use->was_found = file.is_looked_for && file.before.type != Type::absent;
    uses.emplace_back(*use, path, std::vector<std::string>());
  }
  ModuleSearches searches = searches_;  // A verdict ends those that are under way.
  for (const auto& [path, names] : listings_) {
    // What is in a folder that the line has made or removed is the line's own doing.
    if (files_.at(path).is_replaced) continue;
    const FileUse use{searches.is_search(path, names) ? Use::searched : Use::listed,
                      {Type::folder},
                      identities.above(path + "/.")};
    uses.emplace_back(use, path, names);
  }
  if (!unseen_.empty())
    uses.emplace_back(FileUse{Use::unseen}, unseen_, std::vector<std::string>());
  add_earlier(uses);
  return uses;
}

}  // namespace fallow::cli
