#include "common/base/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/fail.hpp"
#include "common/base/units.hpp"

namespace fallow {
namespace {

constexpr std::size_t kHugePage = 2 * kMiB;
/// Below this, the unused end of a huge page would be a large share of the memory.
constexpr std::size_t kWorthHugePages = 2 * kHugePage;
constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older C libraries lack.

}  // namespace

void use_huge_pages(int fd, std::size_t offset, ByteSpan mapped) {
  if (mapped.size() < kWorthHugePages) return;
  for (std::size_t at = round_up(offset, kHugePage); at + kHugePage <= offset + mapped.size();
       at += kHugePage) {
    // The kernel collapses only a range that has a page.
    if (fallocate(fd, 0, static_cast<off_t>(at), 1) != 0 ||
        madvise(mapped.data() + (at - offset), kHugePage, kCollapse) != 0)
      return;
  }
}

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

Mapping::Mapping(std::size_t size, int protection, int flags, int fd, std::size_t offset,
                 std::byte* place) {
  void* start =
      mmap(place, size, protection, flags | MAP_NORESERVE, fd, static_cast<off_t>(offset));
  if (start == MAP_FAILED) {
    const int number = errno;
    fail(ErrorCode::system, "cannot map {}: {}{}", format_bytes(size), errno_text(number),
         number == ENOMEM ? ". Check `ulimit -v` and `ulimit -d`" : "");
  }
  bytes_ = {static_cast<std::byte*>(start), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Mapping Mapping::anonymous(std::size_t size) {
  return {round_up(size, page_size()), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0};
}

Mapping Mapping::for_payload(std::size_t size) {
  Mapping memory = anonymous(size);
  if (size >= kWorthHugePages) madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
  return memory;
}

void Mapping::guard_end(std::size_t size) const {
  check_system(mprotect(bytes_.last(size).data(), size, PROT_NONE), "guard a buffer");
}

Mapping Mapping::shared(int fd, std::size_t offset, std::size_t size, Access access) {
  const int protection = access == Access::write ? PROT_READ | PROT_WRITE : PROT_READ;
  const int sharing = access == Access::snapshot ? MAP_PRIVATE : MAP_SHARED;
  if (size < kWorthHugePages) return {size, protection, sharing, fd, offset};
  // A huge page is mapped as one only where the address is aligned as its offset is.
  const std::size_t pages = round_up(size, page_size());
  Mapping before(pages + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const std::size_t skipped =
      (offset - reinterpret_cast<std::uintptr_t>(before.data())) % kHugePage;
  Mapping aligned(size, protection, sharing | MAP_FIXED, fd, offset, before.data() + skipped);
  Mapping after;
  after.bytes_ = before.bytes_.subspan(skipped + pages);
  before.bytes_ = before.bytes_.first(skipped);
  return aligned;
}

}  // namespace fallow
