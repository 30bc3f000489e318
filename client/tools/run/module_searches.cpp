#include "client/tools/run/module_searches.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "common/base/fail.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;
using Kind = FileAccess::Kind;

constexpr int kLooksBeforeFirstListing = 3;

bool is_python(pid_t thread) {
  std::error_code ignored;
  return fs::read_symlink(fmt::format("/proc/{}/exe", thread), ignored)
      .filename()
      .native()
      .starts_with("python");
}

bool is_a_modules_file(std::string_view path) {
  return std::ranges::any_of(std::array{".py", ".pyc", ".so", ".zip", ".egg"},
                             [&](const char* ending) { return path.ends_with(ending); });
}

}  // namespace

void ModuleSearches::add(const FileAccess& access) {
  Thread& thread = threads_[access.thread];
  std::string path = access.path;
  if (path.ends_with("/.")) path.resize(path.size() - 2);
  if (access.kind == Kind::look) return on_look(thread, path);
  if (access.kind == Kind::list && !thread.opened.empty()) {
    thread.undecided[thread.opened] = access.path;
  } else if (access.kind == Kind::open_folder && path == thread.looked_at &&
             (thread.looks >= kLooksBeforeFirstListing || searched_.contains(path)) &&
             is_python(access.thread)) {
    thread.is_first_listing = !searched_.contains(path);
    thread.opened = std::exchange(thread.looked_at, "");
  } else {
    if (access.kind == Kind::list) own_.insert(access.path);
    count_as_own(thread);
    threads_.erase(access.thread);
  }
}

void ModuleSearches::on_look(Thread& thread, const std::string& path) {
  if (!thread.undecided.contains(path) && (is_a_modules_file(path) || searched_.contains(path))) {
    for (const auto& [name, folder] : std::exchange(thread.undecided, {})) searched_.insert(name);
  } else if (!thread.is_first_listing ||
             (!thread.opened.empty() && path.starts_with(thread.opened))) {
    // After a first listing, the next folder of the path may be new too.
    count_as_own(thread);
  }
  thread.opened.clear();
  thread.looks = path == thread.looked_at ? thread.looks + 1 : 1;
  thread.looked_at = path;
}

void ModuleSearches::count_as_own(Thread& thread) {
  for (const auto& [name, folder] : std::exchange(thread.undecided, {})) own_.insert(folder);
}

bool ModuleSearches::is_search(const std::string& folder, const std::vector<std::string>& names) {
  for (auto& [id, thread] : std::exchange(threads_, {})) count_as_own(thread);
  // A script may check and list its data just as Python would, and then import something.
  std::error_code ignored;
  return !own_.contains(folder) &&
         (std::ranges::any_of(names, is_a_modules_file) || folder == fs::current_path(ignored));
}

}  // namespace fallow::cli
