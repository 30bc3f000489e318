#include "common/transport/rdma_link.hpp"

#include <sched.h>

namespace fallow::transport {

const Region* RdmaLink::known_region_of(const Pool& pool) {
  Exposed& entry = exposed_[pool.serial % exposed_.size()];
  if (entry.serial != pool.serial || entry.region == nullptr)
    entry = {pool.serial, mr_cache().region_of(pool)};
  return entry.region;
}

std::optional<wire::Reference> RdmaLink::expose(const Pool& pool, const std::byte* bytes) {
  const Region* region = known_region_of(pool);
  if (region == nullptr) return {};
  const auto offset = static_cast<std::size_t>(bytes - pool.bytes.data());
  return wire::Reference{region->start.address + offset, region->start.key};
}

void RdmaLink::keep_waiting() {
  if (!failure_.empty()) throw LinkBroken(failure_);
  if (interrupted_) throw LinkBroken("the channel was closed");
  // The peer may need this very core to do its part.
  if (++turns_ % 8 == 0) sched_yield();
  if (check_) check_();
  progress();
}

std::size_t RdmaLink::begin_transfer(Direction direction, const Region& region, ByteSpan local,
                                     wire::Reference remote) {
  const std::size_t size = std::min(local.size(), largest_transfer_);
  transferring_ = true;
  start_transfer(direction, region, local.first(size), remote);
  return size;
}

void RdmaLink::transfer(Direction direction, const Region& region, ByteSpan local,
                        wire::Reference remote) {
  while (!local.empty()) {
    const std::size_t size = begin_transfer(direction, region, local, remote);
    while (transferring_) keep_waiting();
    local = local.subspan(size);
    remote.address += size;
  }
}

}  // namespace fallow::transport
