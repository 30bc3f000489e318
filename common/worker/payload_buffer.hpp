#pragma once

#include <cstring>

#include "common/transport/rdma_link.hpp"

namespace fallow::worker {

inline constexpr std::size_t kGuardBytes = kMiB;

/// Where a worker holds a payload that came, or will go, over the network. A guard follows it.
class PayloadBuffer {
 public:
  /// Room for `size` bytes that starts with `kept`, which may lie in the old room.
  ByteSpan reserve(std::size_t size, ByteView kept = {}) {
    if (size > room().size()) {
      // Growing by half keeps a reply that grows in small steps from being copied every time.
      Mapping larger = Mapping::for_payload(std::max(size, room().size() * 3 / 2) + kGuardBytes);
      larger.guard_end(kGuardBytes);
      copy_bytes(kept, larger.data());
      region_.reset();
      memory_ = std::move(larger);
    } else if (kept.data() != memory_.data()) {
      copy_bytes(kept, memory_.data());
    }
    return room();
  }

  [[nodiscard]] ByteSpan room() const {
    return memory_.bytes().first(std::max(memory_.size(), kGuardBytes) - kGuardBytes);
  }

  /// Null if the first `size` bytes cannot be registered.
  const transport::Region* region(transport::RdmaLink& link, std::size_t size) {
    if (!region_ || size > registered_) {
      region_.reset();
      registered_ = round_up(size, page_size());
      region_ = link.pin(memory_.bytes().first(registered_));
    }
    return region_.get();
  }

  /// One huge call must not leave the worker holding its memory.
  void trim() {
    if (room().size() <= 256 * kMiB) return;
    region_.reset();
    memory_ = {};
  }

 private:
  Mapping memory_;
  std::unique_ptr<transport::Region> region_;
  std::size_t registered_ = 0;
};

}  // namespace fallow::worker
