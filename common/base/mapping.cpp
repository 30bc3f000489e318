#include "common/base/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "common/base/fail.hpp"
#include "common/base/units.hpp"

namespace fallow {

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

Mapping::Mapping(std::size_t size, int protection, int flags, int fd, std::size_t offset) {
  void* start =
      mmap(nullptr, size, protection, flags | MAP_NORESERVE, fd, static_cast<off_t>(offset));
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
  // Below this, the unused end of a huge page would be a large share of the worker's memory.
  if (size >= 4 * kMiB) madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
  return memory;
}

Mapping Mapping::shared(int fd, std::size_t offset, std::size_t size, Access access) {
  return {size, access == Access::write ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd,
          offset};
}

}  // namespace fallow
