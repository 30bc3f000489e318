#include "client/object/object_store.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <unistd.h>

// A library of its own could clash with the user's.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"

namespace fallow::client {
namespace {

/// Up to here objects make do with the descriptors that the user has allowed.
constexpr std::size_t kFewObjects = 64;
/// Dirty pages count against the memory limit until they are written.
constexpr std::size_t kSpillPiece = 8 * kMiB;
constexpr std::size_t kMostSpares = 4;
constexpr Duration kSpareKeptFor = 250ms;
constexpr int kPopulate = 23;  // MADV_POPULATE_WRITE, which older C libraries lack.

}  // namespace

bool ObjectStore::should_keep(std::size_t size) {
  if (size <= kLargestInline) return false;
  const std::lock_guard lock(mutex_);
  if (entries_.size() < kFewObjects) return true;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return entries_.size() < limit.rlim_max / 2;
}

Fd ObjectStore::make_file_on_disk(std::size_t size) const {
  const std::string folder = environment_variable("TMPDIR").value_or("/tmp");
  std::string path = folder + "/fallow-object-XXXXXX";
  Fd file(mkostemp(path.data(), O_CLOEXEC));
  int problem = errno;
  if (file) {
    unlink(path.c_str());
    resize_file(file.get(), size);
    // Or a full disk would end the worker with SIGBUS.
    problem = posix_fallocate(file.get(), 0, static_cast<off_t>(size));
  }
  if (problem == 0) return file;
  fail(
      ErrorCode::out_of_memory,
      "an object of {} does not fit: the worker keeps up to {} of objects in memory, and {} cannot "
      "take it ({}). Lease more memory, or keep fewer Refs",
      format_bytes(size), format_bytes(budget_), quote(folder), errno_text(problem));
}

void ObjectStore::spill(Entry& entry) {
  Fd file = make_file_on_disk(entry.size);
  const Mapping memory = map_object(*entry.file);
  for (std::size_t done = 0; done < entry.size; done += kSpillPiece) {
    const std::size_t size = std::min(kSpillPiece, entry.size - done);
    write_all(file.get(), {reinterpret_cast<const char*>(memory.data() + done), size}, "an object");
    sync_file_range(file.get(), static_cast<off_t>(done), static_cast<off_t>(size),
                    SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
  }
  entry.file = std::make_shared<Fd>(std::move(file));
  in_memory_.erase(std::exchange(entry.in_memory, in_memory_.end()));
  resident_ -= entry.size;
}

void ObjectStore::spill_all() {
  const std::lock_guard lock(mutex_);
  spares_.clear();
  spare_bytes_ = 0;
  while (!in_memory_.empty()) spill(entries_.at(in_memory_.front()));
}

/// Each reader has a shared lock, which goes with its last descriptor or mapping.
Fd ObjectStore::take_spare(std::size_t size) {
  const auto found = std::ranges::find_if(spares_, [&](const Spare& spare) {
    return spare.size == size && flock(spare.file->get(), LOCK_EX | LOCK_NB) == 0;
  });
  if (found == spares_.end()) return {};
  flock(found->file->get(), LOCK_UN);
  Fd file = duplicate(found->file->get());
  spare_bytes_ -= size;
  spares_.erase(found);
  return file;
}

ObjectStore::Draft ObjectStore::draft(std::size_t size) {
  Draft draft{{}, {}, size > budget_};
  {
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= kFewObjects) raise_file_limit();
    draft.file = take_spare(size);
    if (draft.is_on_disk || resident_ + spare_bytes_ > budget_ - size) {
      spares_.clear();
      spare_bytes_ = 0;
    }
    while (!draft.is_on_disk && resident_ > budget_ - size) spill(entries_.at(in_memory_.front()));
  }
  const bool is_new = !draft.file;
  if (is_new) {
    draft.file = draft.is_on_disk ? make_file_on_disk(size) : make_memfd("fallow-object");
    resize_file(draft.file.get(), size);
  }
  draft.memory = Mapping::shared(draft.file.get(), 0, size, Mapping::Access::write);
  if (draft.is_on_disk) return draft;
  if (is_new) use_huge_pages(draft.file.get(), 0, draft.memory.bytes());
  madvise(draft.memory.data(), size, kPopulate);  // That is quicker than a fault for each page.
  return draft;
}

void ObjectStore::add(ObjectId id, Draft draft, std::size_t size) {
  if (size < draft.memory.size()) resize_file(draft.file.get(), size);
  // The user's code may call select(), which takes only low descriptors.
  if (draft.file.get() > FD_SETSIZE / 4) {
    if (const int high = fcntl(draft.file.get(), F_DUPFD_CLOEXEC, FD_SETSIZE); high >= 0)
      draft.file.reset(high);
  }
  remove(id);
  const std::lock_guard lock(mutex_);
  entries_[id] = {std::make_shared<Fd>(std::move(draft.file)), size,
                  draft.is_on_disk ? in_memory_.end() : in_memory_.insert(in_memory_.end(), id)};
  if (!draft.is_on_disk) resident_ += size;
}

void ObjectStore::add(ObjectId id, ByteView bytes) {
  Draft copy = draft(bytes.size());
  copy_bytes(bytes, copy.memory.data());
  add(id, std::move(copy), bytes.size());
}

void ObjectStore::remove(ObjectId id) {
  std::shared_ptr<const Fd> file;  // Freeing its pages takes a while, so it outlasts the lock.
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.extract(id);
  if (entry.empty()) return;
  file = entry.mapped().file;
  if (entry.mapped().in_memory == in_memory_.end()) return;
  in_memory_.erase(entry.mapped().in_memory);
  resident_ -= entry.mapped().size;
}

void ObjectStore::recycle(ObjectId id) {
  {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(id);
    if (found == entries_.end()) return;
    const Entry& entry = found->second;
    // The next task may need the memory for itself.
    if (entry.in_memory != in_memory_.end() && spares_.size() < kMostSpares &&
        spare_bytes_ + entry.size <= budget_ / 8) {
      spares_.push_back({entry.file, entry.size, Clock::now() + kSpareKeptFor});
      spare_bytes_ += entry.size;
    }
  }
  remove(id);
}

Time ObjectStore::expire_spares() {
  std::list<Spare> expired;
  const std::lock_guard lock(mutex_);
  while (!spares_.empty() && spares_.front().expires <= Clock::now()) {
    spare_bytes_ -= spares_.front().size;
    expired.splice(expired.end(), spares_, spares_.begin());
  }
  return spares_.empty() ? Time::max() : spares_.front().expires;
}

Fd ObjectStore::open(ObjectId id) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) return {};
  if (found->second.in_memory != in_memory_.end())
    in_memory_.splice(in_memory_.end(), in_memory_, found->second.in_memory);
  const std::string path = path_of(found->second.file->get());
  Fd file(check_system(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "open an object"));
  // $TMPDIR may have no locks, and what is there is never recycled.
  if (found->second.in_memory != in_memory_.end())
    check_system(flock(file.get(), LOCK_SH), "lock an object");
  return file;
}

std::uint64_t digest_of_object(ByteView bytes) {
  return XXH3_64bits(bytes.data(), bytes.size()) | 1;
}

Mapping map_object(const Fd& file) {
  return Mapping::shared(file.get(), 0, file_size(file.get()), Mapping::Access::snapshot);
}

}  // namespace fallow::client
