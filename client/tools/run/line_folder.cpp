#include "client/tools/run/line_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/agent/agent_start.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/net/address.hpp"

namespace fallow::cli {
namespace {

/// A shared file system's locks may hold for one machine only.
const std::string& prefix_of_line_folders() {
  static const std::string kPrefix = fmt::format("fallow-line-{}.", short_host_name());
  return kPrefix;
}

Fd open_own_folder(const std::filesystem::path& path) {
  Fd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat facts{};
  return fstat(folder.get(), &facts) == 0 && facts.st_uid == geteuid() ? std::move(folder) : Fd();
}

void remove_abandoned(const std::filesystem::path& parent) {
  std::error_code failure;
  for (std::filesystem::directory_iterator each(parent, failure), end; each != end;
       each.increment(failure)) {
    if (!each->path().filename().string().starts_with(prefix_of_line_folders())) continue;
    if (const Fd folder = open_own_folder(each->path());
        folder && flock(folder.get(), LOCK_EX | LOCK_NB) == 0) {
      unlink((each->path().string() + agent::kWishForAgent).c_str());
      remove_tree(each->path());
    }
  }
}

}  // namespace

LineFolder::LineFolder(const std::filesystem::path& parent) {
  if (static bool has_looked = false; !std::exchange(has_looked, true)) remove_abandoned(parent);
  // Another worker may take it for abandoned before we have the lock.
  while (path_.empty() || access(path_.c_str(), F_OK) != 0) {
    std::string name = std::filesystem::canonical(parent) / (prefix_of_line_folders() + "XXXXXX");
    if (mkdtemp(name.data()) == nullptr) fail_errno("make a folder in " + quote(parent.string()));
    path_ = name;
    lock_ = open_own_folder(path_);
    flock(lock_.get(), LOCK_SH);
  }
}

LineFolder::~LineFolder() {
  if (rmdir(path_.c_str()) != 0) remove_tree(path_);
}

}  // namespace fallow::cli
