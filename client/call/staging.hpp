#pragma once

#include "common/transport/arena.hpp"

namespace fallow::client {

/// Arena memory for payloads that the caller keeps elsewhere. It holds on to what calls give back,
/// so that a steady stream of them never takes the arena's lock. One channel's; not thread-safe.
class Staging {
 public:
  /// Past this size a copy that is whole before it moves costs more than it saves.
  static constexpr std::size_t kLargestKept = 16 * kMiB;

  explicit Staging(std::shared_ptr<transport::Arena> arena) : arena_(std::move(arena)) {
    spare_.reserve(kMostKept);
  }

  [[nodiscard]] transport::Arena& arena() const { return *arena_; }

  transport::Block take(std::size_t size) {
    // The newest is the likeliest to be in the cache.
    for (std::size_t i = spare_.size(); i-- > 0;) {
      if (spare_[i].size() >= size && spare_[i].size() / 4 <= std::max<std::size_t>(size, 64)) {
        return remove(i);
      }
    }
    return arena_->allocate(size);
  }

  void give_back(transport::Block& block) {
    if (block) keep(std::move(block));
  }

 private:
  static constexpr std::size_t kMostKept = 32;

  void keep(transport::Block returned) {
    if (returned.size() > kLargestKept) return;
    while (spare_.size() == kMostKept || kept_bytes_ + returned.size() > 2 * kLargestKept)
      remove(0);
    kept_bytes_ += returned.size();
    spare_.push_back(std::move(returned));
  }

  transport::Block remove(std::size_t index) {
    transport::Block block = std::move(spare_[index]);
    spare_.erase(spare_.begin() + static_cast<std::ptrdiff_t>(index));
    kept_bytes_ -= block.size();
    return block;
  }

  std::shared_ptr<transport::Arena> arena_;
  std::vector<transport::Block> spare_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace fallow::client
