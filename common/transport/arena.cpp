#include "common/transport/arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <bit>

#include "common/base/fail.hpp"
#include "common/transport/mr_cache.hpp"
#include "common/wire/limits.hpp"

namespace fallow::transport {
namespace {

/// Those that lie wholly in `bytes`.
void drop_pages(ByteSpan bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::size_t skipped = round_up(start, page_size()) - start;
  if (bytes.size() < skipped + page_size()) return;
  madvise(bytes.data() + skipped, (bytes.size() - skipped) / page_size() * page_size(),
          MADV_REMOVE);
}

}  // namespace

void Pool::commit_slowly() const {
  // In pieces, because a signal undoes the piece that it interrupts.
  for (std::size_t done = 0; done < bytes.size();) {
    if (fallocate(file, 0, static_cast<off_t>(file_offset + done), Arena::kGranule) == 0) {
      done += Arena::kGranule;
    } else if (const int number = errno; number != EINTR) {
      fail_errno("get memory for a buffer of " + format_bytes(bytes.size()), number);
    }
  }
  std::atomic_ref(is_committed).store(true, std::memory_order_relaxed);
}

void Block::give_back() noexcept { arena_->release(bytes_.data()); }

Arena::Arena() : file_(make_memfd("fallow-buffers")) {
  // Neither end can then make the other's mapping fault.
  add_seals(file_.get(), F_SEAL_SHRINK | F_SEAL_SEAL);
}

Block Arena::allocate(std::size_t size) {
  if (size > limits::kPayload) {
    fail(ErrorCode::limit_exceeded, "a buffer of {} is past the limit of {}: split the data",
         format_bytes(size), format_bytes(limits::kPayload));
  }
  std::unique_lock lock(mutex_);
  if (size <= kLargestSmallBlock) return {shared_from_this(), allocate_small(size)};
  size = round_up(size, kGranule);
  if (const Pool* cached = take_cached(size)) return {shared_from_this(), cached->bytes};
  const Pool& pool = make_pool(size, size);
  lock.unlock();
  use_huge_pages(pool.file, pool.file_offset, pool.bytes);
  return {shared_from_this(), pool.bytes};
}

ByteSpan Arena::allocate_small(std::size_t size) {
  size = std::bit_ceil(std::max<std::size_t>(size, 64));
  SizeClass& sized = classes_[size];
  if (!sized.free.empty()) {
    std::byte* block = sized.free.back();
    sized.free.pop_back();
    return {block, size};
  }
  if (sized.unused.empty()) sized.unused = make_pool(kGranule, size).bytes;
  return std::exchange(sized.unused, sized.unused.subspan(size)).first(size);
}

const Pool* Arena::take_cached(std::size_t size) {
  const auto found = std::ranges::find_if(cached_, [size](const Pool* pool) {
    return pool->bytes.size() >= size && pool->bytes.size() <= size + size / 4;
  });
  if (found == cached_.end()) return nullptr;
  const Pool* pool = *found;
  cached_.erase(found);
  cached_bytes_ -= pool->bytes.size();
  return pool;
}

void Arena::release(const std::byte* block) noexcept {
  if (fork_guard_.is_inherited()) return;
  const Pool* pool = find({block, 1});
  const std::lock_guard lock(mutex_);
  if (pool->block_size <= kLargestSmallBlock) {
    classes_[pool->block_size].free.push_back(const_cast<std::byte*>(block));
    return;
  }
  if (pool->bytes.size() > most_cached_) {
    destroy_pool(*pool);
    return;
  }
  cached_.push_front(pool);
  cached_bytes_ += pool->bytes.size();
  shrink_cache();
}

void Arena::trim() noexcept {
  const std::lock_guard lock(mutex_);
  most_cached_ = 0;
  shrink_cache();
  for (auto& [size, sized] : classes_) {
    std::ranges::sort(sized.free);
    ByteSpan run;
    for (std::byte* block : sized.free) {
      if (block != run.data() + run.size()) drop_pages(std::exchange(run, {block, 0}));
      run = {run.data(), run.size() + size};
    }
    drop_pages(run);
    drop_pages(sized.unused);
  }
}

void Arena::shrink_cache() {
  while (cached_bytes_ > most_cached_) {
    cached_bytes_ -= cached_.back()->bytes.size();
    destroy_pool(*cached_.back());
    cached_.pop_back();
  }
}

const Pool& Arena::make_pool(std::size_t size, std::size_t block_size) {
  for (Segment& segment : std::span(segments_).first(segment_count_)) {
    for (const auto& [offset, length] : segment.gaps) {
      if (length >= size) return carve(segment, offset, size, block_size);
    }
  }
  return carve(add_segment(size), 0, size, block_size);
}

const Pool& Arena::carve(Segment& segment, std::size_t offset, std::size_t size,
                         std::size_t block_size) {
  const std::size_t rest = segment.gaps.extract(offset).mapped() - size;
  if (rest > 0) segment.gaps[offset + size] = rest;
  Pool& pool = pools_[++last_serial_];
  pool = {segment.memory.bytes().subspan(offset, size), segment.file_offset + offset, block_size,
          last_serial_, file_.get()};
  for (auto& entry : std::span(segment.pools).subspan(offset / kGranule, size / kGranule)) {
    entry.store(&pool, std::memory_order_release);
  }
  return pool;
}

Arena::Segment& Arena::add_segment(std::size_t least) {
  const std::size_t size = std::max({least, file_size_, 16 * kGranule});
  // The address space runs out long before the segments do.
  Segment& segment = segments_.at(segment_count_);
  segment.memory = Mapping::shared(file_.get(), file_size_, size, Mapping::Access::write);
  resize_file(file_.get(), file_size_ + size);
  segment.file_offset = std::exchange(file_size_, file_size_ + size);
  segment.pools = std::vector<std::atomic<const Pool*>>(size / kGranule);
  segment.gaps[0] = size;
  segment_count_.fetch_add(1, std::memory_order_release);
  return segment;
}

void Arena::destroy_pool(const Pool& pool) {
  // A registration would go on pointing at the old pages.
  for (MrCache* mr_cache : mr_cache_) mr_cache->withdraw(pool);
  std::size_t size = pool.bytes.size();
  drop_pages(pool.bytes);

  Segment& segment = *std::ranges::find_if(segments_, [&](const Segment& candidate) {
    return pool.file_offset < candidate.file_offset + candidate.memory.size();
  });
  const std::size_t offset = pool.file_offset - segment.file_offset;
  for (auto& entry : std::span(segment.pools).subspan(offset / kGranule, size / kGranule)) {
    entry.store(nullptr, std::memory_order_release);
  }
  pools_.erase(std::uint64_t{pool.serial});

  if (auto next = segment.gaps.extract(offset + size)) size += next.mapped();
  const auto above = segment.gaps.lower_bound(offset);
  if (above != segment.gaps.begin() &&
      std::prev(above)->first + std::prev(above)->second == offset) {
    std::prev(above)->second += size;
  } else {
    segment.gaps[offset] = size;
  }
}

}  // namespace fallow::transport
