#include "common/memory/memory_segment.hpp"

#include <fcntl.h>

#include "common/base/fail.hpp"
#include "common/base/units.hpp"

namespace fallow::memory {
namespace {

/// Holds the mark. It is whole pages on every machine.
constexpr std::size_t kSegmentFront = 64 * kKiB;

}  // namespace

MemorySegment MemorySegment::make(std::size_t size) {
  Fd file = make_memfd("fallow-memory");
  const std::size_t total = kSegmentFront + size;
  resize_file(file.get(), total);
  add_seals(file.get(), F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
  use_huge_pages(file.get(), 0,
                 Mapping::shared(file.get(), 0, total, Mapping::Access::write).bytes());
  // In pieces, because a signal undoes the piece that it interrupts.
  for (std::size_t done = 0; done < total;) {
    const std::size_t piece = std::min<std::size_t>(total - done, 16 * kMiB);
    if (fallocate(file.get(), 0, static_cast<off_t>(done), static_cast<off_t>(piece)) == 0) {
      done += piece;
    } else if (const int number = errno; number != EINTR) {
      fail_errno("get " + format_bytes(size) + " of memory", number);
    }
  }
  return MemorySegment(std::move(file));
}

MemorySegment::MemorySegment(Fd file) : file_(std::move(file)) {
  const std::size_t total = file_size(file_.get());
  if (total <= kSegmentFront) fail(ErrorCode::protocol, "the store's memory is too small");
  memory_ = Mapping::shared(file_.get(), 0, total, Mapping::Access::write);
}

ByteSpan MemorySegment::bytes() const { return memory_.bytes().subspan(kSegmentFront); }

std::atomic<std::uint32_t>& MemorySegment::mark() const {
  return *reinterpret_cast<std::atomic<std::uint32_t>*>(memory_.data());
}

void MemorySegment::clear_out() const noexcept {
  mark() = 1;
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kSegmentFront,
            static_cast<off_t>(round_up(bytes().size(), kSegmentFront)));
}

bool MemorySegment::is_cleared_out() const {
  std::atomic_thread_fence(std::memory_order_acquire);
  return mark() != 0;
}

}  // namespace fallow::memory
