#pragma once

#include <array>
#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "common/base/fd.hpp"
#include "common/base/fork_guard.hpp"
#include "common/base/handle.hpp"
#include "common/base/mapping.hpp"
#include "common/base/units.hpp"

namespace fallow::transport {

class Arena;
class MrCache;

/// What is registered as one region: many small blocks of one size, or one large block.
struct Pool {
  ByteSpan bytes;
  std::size_t file_offset = 0;
  std::size_t block_size = 0;
  std::uint64_t serial = 0;  ///< Never reused, so it can key a cache.
  int file = -1;
  mutable bool is_committed = false;

  /// Gives it all of its pages now. A page counts against the memory limit of whoever touches it
  /// first, and these must be the client's, not a worker's.
  void commit() const {
    if (!std::atomic_ref(is_committed).load(std::memory_order_relaxed)) commit_slowly();
  }
  void commit_slowly() const;
};

/// Owns a 64-byte aligned piece of an Arena, and keeps the Arena alive.
class Block {
 public:
  Block() = default;
  Block(Block&& other) noexcept
      : arena_(std::move(other.arena_)), bytes_(std::exchange(other.bytes_, {})) {}
  Block& operator=(Block&& other) noexcept {
    std::swap(arena_, other.arena_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Block() {
    if (arena_) give_back();
  }

  explicit operator bool() const { return arena_ != nullptr; }
  [[nodiscard]] std::byte* data() const { return bytes_.data(); }
  /// At least what was asked for.
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }

  /// Hands ownership to a public Buffer, which returns it through Arena::release.
  std::shared_ptr<Arena> detach() && { return std::move(arena_); }

 private:
  friend class Arena;
  Block(std::shared_ptr<Arena> arena, ByteSpan bytes) : arena_(std::move(arena)), bytes_(bytes) {}
  void give_back() noexcept;

  std::shared_ptr<Arena> arena_;
  ByteSpan bytes_;
};

/// A lease's memory that workers can reach without a copy: one sparse memfd. Thread-safe.
///
/// It is mapped in segments that double, because one vast reservation fails under `ulimit -v`.
class Arena : public std::enable_shared_from_this<Arena>, NonMovable {
 public:
  static constexpr std::size_t kGranule = kMiB;
  static constexpr std::size_t kLargestSmallBlock = kGranule / 4;
  /// Freed pools keep their pages and registrations up to this much.
  static constexpr std::size_t kMostCached = 256 * kMiB;

  Arena();

  Block allocate(std::size_t size);
  void release(const std::byte* block) noexcept;

  /// For when the lease has ended: gives back every page that no block has, and caches no more.
  void trim() noexcept;
  /// For when nothing more can be allocated. A program may keep blocks of thousands of leases.
  void close_file() noexcept { file_.reset(); }

  [[nodiscard]] int fd() const { return file_.get(); }

  /// The pool that holds all of `bytes`, or null. Takes no lock.
  [[nodiscard]] const Pool* find(ByteView bytes) const noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
    for (std::size_t i = segment_count_.load(std::memory_order_acquire); i-- > 0;) {
      const Segment& segment = segments_[i];
      const std::size_t offset = address - reinterpret_cast<std::uintptr_t>(segment.memory.data());
      if (offset >= segment.memory.size()) continue;
      const Pool* pool = segment.pools[offset / kGranule].load(std::memory_order_acquire);
      if (pool == nullptr) return nullptr;
      const auto left =
          static_cast<std::size_t>(pool->bytes.data() + pool->bytes.size() - bytes.data());
      return bytes.size() <= left ? pool : nullptr;
    }
    return nullptr;
  }

 private:
  friend class MrCache;

  struct Segment {
    Mapping memory;
    std::size_t file_offset = 0;
    std::vector<std::atomic<const Pool*>> pools;  ///< One entry for each granule.
    std::map<std::size_t, std::size_t> gaps;      ///< Offset in the segment, and size.
  };
  struct SizeClass {
    std::vector<std::byte*> free;
    ByteSpan unused;
  };

  ByteSpan allocate_small(std::size_t size);
  const Pool* take_cached(std::size_t size);
  const Pool& make_pool(std::size_t size, std::size_t block_size);
  const Pool& carve(Segment& segment, std::size_t offset, std::size_t size, std::size_t block_size);
  Segment& add_segment(std::size_t least);
  void destroy_pool(const Pool& pool);
  void shrink_cache();

  Fd file_;
  ForkGuard fork_guard_;
  std::array<Segment, 32> segments_;
  std::atomic<std::size_t> segment_count_{0};

  std::mutex mutex_;
  std::size_t file_size_ = 0;
  std::map<std::uint64_t, Pool> pools_;
  std::uint64_t last_serial_ = 0;
  std::map<std::size_t, SizeClass> classes_;
  std::list<const Pool*> cached_;  ///< Newest first.
  std::size_t cached_bytes_ = 0;
  std::size_t most_cached_ = kMostCached;
  std::vector<MrCache*> mr_cache_;
};

}  // namespace fallow::transport
