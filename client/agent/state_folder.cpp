#include "client/agent/state_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/digest.hpp"
#include "common/base/fd.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/locations.hpp"
#include "common/base/procfs.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/net/address.hpp"

namespace fallow::agent {
namespace {

namespace fs = std::filesystem;

void make_private_folder(const fs::path& path) {
  make_folder_for(path);
  if (mkdir(path.c_str(), 0700) == 0) return sync_path(path.parent_path());
  if (errno != EEXIST)
    fail(ErrorCode::system, "cannot make {}: {}. FALLOW_STATE moves it", quote(path.string()),
         errno_text());
}

}  // namespace

Owner Owner::this_process() {
  std::error_code ignored;
  return {.host = host_name(),
          .boot = split(host_identity(), '/').front(),
          .pid_namespace = fs::read_symlink("/proc/self/ns/pid", ignored),
          .pid = getpid(),
          .start_time = process_status(getpid()).value_or(ProcessStatus()).start_time};
}

bool Owner::has_exited() const {
  if (generation == 0 || heartbeat == kReleased) return true;
  const Owner here = this_process();
  if (boot != here.boot || pid_namespace != here.pid_namespace) return false;
  const auto status = process_status(pid);
  return !status || status->is_zombie || status->start_time != start_time;
}

StateFolder::StateFolder() {
  const auto given = environment_variable("FALLOW_STATE");
  path_ = (fs::absolute(given ? expand_home(*given) : user_state_folder()) / "agent")
              .lexically_normal();
}

void StateFolder::make() const {
  make_private_folder(fs::path(path_).parent_path());
  make_private_folder(path_);
  struct stat facts{};
  // Whoever can rename it can have us run their code.
  const std::string parent = fs::path(path_).parent_path();
  check_system(stat(parent.c_str(), &facts), "read " + quote(parent));
  if ((facts.st_uid != geteuid() && facts.st_uid != 0) ||
      (facts.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH)
    fail(ErrorCode::bad_config,
         "{} is another user's, or open to all. Set FALLOW_STATE to a folder of yours",
         quote(parent));
  check_system(stat(path_.c_str(), &facts), "read " + quote(path_));
  if (facts.st_uid != geteuid())
    fail(ErrorCode::bad_config, "{} is another user's. Set FALLOW_STATE to a folder of yours",
         quote(path_));
  if ((facts.st_mode & 077) != 0)
    check_system(chmod(path_.c_str(), 0700), "keep others out of " + quote(path_));
  make_private_folder(path_ + "/files");
}

std::string file_name_of(std::uint64_t item, Part part) {
  if (part == Part::result) return fmt::format("{}.result", item);
  return fmt::format("{}.{}", item, part == Part::out ? "out" : "err");
}

std::string StateFolder::file_of(const BatchInfo& batch, std::uint64_t item, Part part) const {
  return (batch.output_folder.empty() ? files(batch.folder) : batch.output_folder) + "/" +
         file_name_of(item, part);
}

std::string stamp_of(const std::string& path) {
  constexpr std::size_t kEnd = 64 * kKiB;
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return "";
  const std::size_t size = file_size(file.get());
  std::string ends(std::min(size, 2 * kEnd), '\0');
  const std::size_t half = ends.size() / 2;
  std::ignore = pread(file.get(), ends.data(), half, 0);
  std::ignore = pread(file.get(), &ends[half], ends.size() - half,
                      static_cast<off_t>(size - ends.size() + half));
  return sha256(ends + std::to_string(size)).substr(0, 16);
}

void StateFolder::check_output(const BatchInfo& batch, const Item& item) const {
  if (batch.output_folder.empty() || item.out.empty()) return;
  // NFS remembers that a file was not there, until its folder is opened.
  const Fd folder(open(batch.output_folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (const std::string path = file_of(batch, item.number, Part::out); stamp_of(path) != item.out)
    fail(ErrorCode::system, "{} has been changed, moved or removed since the batch wrote it",
         quote(path));
}

std::vector<std::uint64_t> StateFolder::generations(std::string_view prefix) const {
  std::vector<std::uint64_t> found;
  std::error_code absent;
  for (const auto& each : fs::directory_iterator(path_, absent)) {
    const std::vector<std::string> parts = split(each.path().filename().string(), '.');
    if (const auto number = to_number<std::uint64_t>(parts.back());
        number && parts.size() == 2 && parts[0] == prefix)
      found.push_back(*number);
  }
  if (absent && absent != std::errc::no_such_file_or_directory) {
    make();  // It knows the likely reasons.
    fail_errno("read " + quote(path_), absent.value());
  }
  std::ranges::sort(found);
  return found;
}

std::string StateFolder::entry(std::string_view prefix, std::uint64_t generation) const {
  return fmt::format("{}/{}.{}", path_, prefix, generation);
}

Owner StateFolder::owner() const {
  const std::vector<std::uint64_t> all = generations("owner");
  if (all.empty()) return {};
  Owner found;
  try {
    // Another user's record would have us send them our environment.
    struct stat facts{};
    if (stat(path_.c_str(), &facts) == 0 && facts.st_uid != geteuid()) make();
    found = wire::decode<Owner>(read_file(entry("owner", all.back()), kMiB));
  } catch (const Error& error) {
    // Otherwise it has just been replaced, or is damaged, and counts as one that does not answer.
    if (error.code() == ErrorCode::bad_config) throw;
  }
  found.generation = all.back();
  return found;
}

Draft::Draft() : name_(random_hex(8)) {
  const StateFolder folder;
  folder.make();
  make_private_folder(path_ = folder.files(name_));
}

Draft::~Draft() {
  if (!stays_) remove_tree(path_);
}

void Draft::sync() const {
  for (const auto& each : fs::recursive_directory_iterator(path_)) {
    if (each.is_symlink()) continue;
    fs::permissions(each, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove);
    sync_path(each.path());
  }
  sync_path(path_);
}

}  // namespace fallow::agent
