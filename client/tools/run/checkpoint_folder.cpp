#include "client/tools/run/checkpoint_folder.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fallow/checkpoint.hpp>

#include "client/tools/run/diverted_output.hpp"
#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/mapping.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;

/// The file that a tool writes last.
constexpr const char* kMark = "done";
constexpr int kLooksBeforeNotice = 50;
constexpr Duration kOpenBeforeNotice = 3s;
/// A restore with a tag spares the worker a walk of the stack.
constexpr std::uint64_t kTag = 1;

/// An empty one removes the last.
void send_copy(ByteView archive) {
  fallow_order order =
      fallow_detail_order(FALLOW_DETAIL_CHECKPOINT, archive.data(), nullptr, archive.size(), 0, 0);
  order.number = kTag;
  detail::perform_checkpoint_order(order);
}

/// A file, since the folder may hold more than the worker has memory for.
Fd make_archive(const fs::path& beside) {
  std::string name = beside.string() + "-XXXXXX";
  Fd file(check_system(mkostemp(name.data(), O_CLOEXEC), "make " + quote(name)));
  unlink(name.c_str());
  return file;
}

/// Returns false if the file has gone, or has fewer bytes.
bool append_file(int archive, const fs::path& path, std::uint64_t size) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  for (ssize_t count = 0; file && size > 0; size -= static_cast<std::uint64_t>(count)) {
    count =
        check_system(sendfile(archive, file.get(), nullptr, size), "copy " + quote(path.string()));
    if (count == 0) return false;
  }
  return static_cast<bool>(file);
}

/// A line that needs no TMPDIR runs on a node that lacks the caller's.
fs::path temporary_files() {
  const std::string chosen = environment_variable("TMPDIR").value_or("");
  return access(chosen.c_str(), W_OK) == 0 ? chosen : "/tmp";
}

}  // namespace

CheckpointFolder::CheckpointFolder() : folder_(temporary_files()) {
  fallow_order order =
      fallow_detail_order(FALLOW_DETAIL_FIND_CHECKPOINT, nullptr, nullptr, 0, 0, 0);
  order.number = kTag;
  detail::perform_checkpoint_order(order);
  if (order.count == 0) return;
  const Fd archive = make_archive(path());
  errno = posix_fallocate(archive.get(), 0, static_cast<off_t>(order.count));
  if (errno != 0) fail_errno("make room for the line's checkpoint in TMPDIR");
  const Mapping memory = Mapping::shared(archive.get(), 0, order.count, Mapping::Access::write);
  order = fallow_detail_order(FALLOW_DETAIL_RESTORE, nullptr, memory.data(), order.count, 0, 0);
  detail::perform_checkpoint_order(order);
  unpack(memory.bytes());
  last_seen_ = saved_ = list();
  first_written_ = summarize(saved_).newest;
}

void CheckpointFolder::unpack(ByteView archive) {
  detail::Reader in(archive, nullptr);
  printed_before_ = detail::take<Printed>(in);
  used_before_ = detail::take<std::vector<ReportedUse>>(in);
  const auto listing = detail::take<Listing>(in);
  for (const auto& [name, mode, size, modified, target] : listing) {
    if (S_ISDIR(mode)) fs::create_directory(path() / name);
    if (S_ISLNK(mode)) fs::create_symlink(target, path() / name);
    if (S_ISREG(mode))
      write_file(path() / name, {reinterpret_cast<const char*>(in.take(size)), size});
  }
  // A tool may look for its newest file.
  for (const auto& [name, mode, size, modified, target] : listing) {
    if (!S_ISDIR(mode) && !S_ISREG(mode)) continue;
    const timespec time = to_timespec(Duration(modified));
    utimensat(AT_FDCWD, (path() / name).c_str(), std::array{time, time}.data(), 0);
    chmod((path() / name).c_str(), mode & ALLPERMS);
  }
}

CheckpointFolder::Listing CheckpointFolder::list() const {
  Listing listing;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path())) {
    struct stat facts{};
    if (lstat(entry.path().c_str(), &facts) != 0)
      throw fs::filesystem_error("", std::error_code(errno, std::system_category()));
    fs::path target = S_ISLNK(facts.st_mode) ? fs::read_symlink(entry) : fs::path();
    // The next try's folder has another name.
    if (is_within(target.string(), path().string()))
      target = target.lexically_relative(entry.path().parent_path());
    listing.emplace_back(entry.path().lexically_relative(path()), facts.st_mode,
                         S_ISREG(facts.st_mode) ? facts.st_size : 0,
                         facts.st_mtim.tv_sec * std::nano::den + facts.st_mtim.tv_nsec, target);
  }
  std::ranges::sort(listing);
  return listing;
}

bool CheckpointFolder::look() try {
  const Listing before = std::exchange(last_seen_, list());
  const bool has_changed = before != last_seen_;
  const Summary found = summarize(last_seen_);
  if (!first_written_ && found.files > 0 && !is_being_written() && list() == last_seen_)
    first_written_ = found.newest;
  // A second file that is soon gone is the next save, before it is renamed.
  if (is_copy_unmarked_ && found.files > 1 &&
      (found.marked || (!has_changed && !is_being_written()))) {
    send_copy({});
    saved_.clear();
    is_copy_unmarked_ = false;
  }
  return has_changed;
} catch (const fs::filesystem_error&) {
  return true;
}

std::string CheckpointFolder::file_being_written() const {
  for (const OpenFile& file : open_files_of_line()) {
    if (file.is_for_writing && is_within(file.target, path().string())) return file.target;
  }
  return {};
}

bool CheckpointFolder::waits_for_open_file() {
  const fs::path file = file_being_written();
  if (file.empty()) {
    open_since_.reset();
    return false;
  }
  if (!open_since_) open_since_ = Clock::now();
  if (static bool has_told = false;
      Clock::now() >= *open_since_ + kOpenBeforeNotice && !std::exchange(has_told, true))
    notice(fmt::format(
        "${} is not saved while {} is open for writing. Have the tool close that file after each "
        "save, or keep it elsewhere",
        kVariable, quote(file.lexically_relative(path()).string())));
  return true;
}

CheckpointFolder::Summary CheckpointFolder::summarize(const Listing& listing) {
  Summary found;
  for (const auto& [name, mode, size, modified, target] : listing) {
    if (S_ISDIR(mode)) continue;
    ++found.files;
    found.newest = std::max(found.newest, modified);
    if (name == kMark) found.marked = modified;
  }
  return found;
}

bool CheckpointFolder::is_whole(const Listing& listing, bool is_saved_in_parts) {
  const auto [files, newest, marked] = summarize(listing);
  const bool is_one_write = files <= 1 && !is_saved_in_parts;
  looks_without_mark_ = marked || is_one_write ? 0 : looks_without_mark_ + 1;
  if (static bool has_told = false;
      looks_without_mark_ == kLooksBeforeNotice && !std::exchange(has_told, true))
    notice(fmt::format(
        "${} is written in several steps, and is not saved while its line runs. Have the tool "
        "touch {} there after each save",
        kVariable, quote(kMark)));
  return marked ? *marked == newest : is_one_write && first_written_.value_or(newest) != newest;
}

void CheckpointFolder::save(const Printed& printed, const UsedFiles* files,
                            bool has_line_ended) try {
  Listing listing = list();
  const bool in_parts = files != nullptr && files->saves_in_parts();
  if (listing == saved_ || waits_for_open_file() ||
      (!has_line_ended && !is_whole(listing, in_parts)))
    return;
  const Fd archive = make_archive(path());
  const auto used = files != nullptr ? files->so_far() : std::vector<ReportedUse>();
  write_all(archive.get(), detail::encode([&](detail::Writer& out) {
              detail::put_all(out, printed, used, listing);
            }),
            "a copy of the line's checkpoint");
  for (const auto& [name, mode, size, modified, target] : listing) {
    if (S_ISREG(mode) && !append_file(archive.get(), path() / name, size)) return;
  }
  if (is_being_written() || listing != list()) return;
  const std::size_t size = file_size(archive.get());
  const Mapping memory = Mapping::shared(archive.get(), 0, size, Mapping::Access::read);
  send_copy(memory.bytes());
  is_copy_unmarked_ = !has_line_ended && !summarize(listing).marked;
  saved_ = std::move(listing);
} catch (const fs::filesystem_error&) {  // NOLINT(bugprone-empty-catch): the line is changing it.
}

}  // namespace fallow::cli
