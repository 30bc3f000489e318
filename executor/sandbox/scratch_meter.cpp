#include "executor/sandbox/scratch_meter.hpp"

#include <fts.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>
#include <set>

#include "common/base/procfs.hpp"

namespace fallow::executor {
namespace {

/// A fast disk takes some tens of megabytes in this time.
constexpr Duration kLookEvery = 20ms;
constexpr Duration kLookEveryWhileIdle = 1s;
/// Others may free what a worker takes, so that the disk shows no change.
constexpr Duration kCountEvery = 10s;
constexpr Bytes kLargestStep = 64 * kMiB;

Bytes bytes_of(const struct stat& status) { return static_cast<Bytes>(status.st_blocks) * 512; }

/// It follows no link, opens no file, and stays on one file system.
Bytes size_of_folder(std::string folder) {
  std::array<char*, 2> roots{folder.data(), nullptr};
  const Handle<FTS, fts_close> walk(
      fts_open(roots.data(), FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, nullptr));
  Bytes size = 0;
  while (const FTSENT* entry = walk ? fts_read(walk.get()) : nullptr) {
    if (entry->fts_info == FTS_F || entry->fts_info == FTS_D) size += bytes_of(*entry->fts_statp);
  }
  return size;
}

/// Files that have no name any more, as tmpfile() makes them.
Bytes size_of_unlinked(pid_t worker, dev_t device) {
  std::vector<pid_t> processes = descendants_of(worker);
  processes.push_back(worker);
  std::map<ino_t, Bytes> files;
  for (const pid_t pid : processes) {
    std::error_code error;
    for (std::filesystem::directory_iterator fd("/proc/" + std::to_string(pid) + "/fd", error), end;
         !error && fd != end; fd.increment(error)) {
      // The name first, so that we never wait for a file on another file system.
      std::error_code ignored;
      struct stat status{};
      if (std::filesystem::read_symlink(*fd, ignored).string().ends_with(" (deleted)") &&
          stat(fd->path().c_str(), &status) == 0 && status.st_dev == device && status.st_nlink == 0)
        files[status.st_ino] = bytes_of(status);
    }
  }
  Bytes size = 0;
  for (const auto& [inode, bytes] : files) size += bytes;
  return size;
}

}  // namespace

ScratchMeter::ScratchMeter(std::string base, EventLoop& loop,
                           std::function<void(const Reading&)> on_reading)
    : base_(std::move(base)),
      mailbox_(loop.mailbox()),
      on_reading_(std::make_shared<std::function<void(const Reading&)>>(std::move(on_reading))) {
  watch({});
}

ScratchMeter::~ScratchMeter() {
  thread_.post([this] { next_look_ = {}; });
  thread_.stop();
}

ScratchMeter::Reading ScratchMeter::read_disk() const {
  struct statvfs disk{};
  statvfs(base_.c_str(), &disk);
  return {disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize,
          disk.f_favail < std::min<fsfilcnt_t>(disk.f_files / 20, 100'000)};
}

void ScratchMeter::watch(Workers workers) {
  thread_.post([this, workers = std::move(workers)] {
    workers_ = workers;
    next_look_ = thread_.loop().after(kLookEvery, [this] { look(); });
  });
}

void ScratchMeter::look() {
  next_look_ =
      thread_.loop().after(workers_.empty() ? kLookEveryWhileIdle : kLookEvery, [this] { look(); });
  Reading reading = read_disk();
  const Bytes change = std::max(reading.free, last_.free) - std::min(reading.free, last_.free);
  if (change < std::min(kLargestStep, reading.capacity / 64 + 1) &&
      reading.lacks_inodes == last_.lacks_inodes && Clock::now() < last_count_ + kCountEvery)
    return;

  struct stat base{};
  stat(base_.c_str(), &base);
  std::map<std::string, std::pair<Bytes, Bytes>> leases;  // Each one's size and workers.
  for (const auto& [id, worker] : workers_) ++leases[worker.leases_folder].second;
  for (auto& [folder, lease] : leases) lease.first = folder.empty() ? 0 : size_of_folder(folder);
  for (const auto& [id, worker] : workers_) {
    const auto [size, sharers] = leases.at(worker.leases_folder);
    reading.used[id] = size_of_folder(worker.folder) + size / sharers +
                       (worker.pid == 0 ? 0 : size_of_unlinked(worker.pid, base.st_dev));
  }
  last_ = reading;
  last_count_ = Clock::now();
  mailbox_->post([receiver = std::weak_ptr(on_reading_), reading] {
    if (const auto on_reading = receiver.lock()) (*on_reading)(reading);
  });
}

}  // namespace fallow::executor
