#include "common/transport/mr_cache.hpp"

namespace fallow::transport {

MrCache::MrCache(std::shared_ptr<Arena> arena, RegisterMemory register_memory)
    : arena_(std::move(arena)), register_memory_(std::move(register_memory)) {
  const std::lock_guard lock(arena_->mutex_);
  arena_->mr_cache_.push_back(this);
}

MrCache::~MrCache() {
  const std::lock_guard lock(arena_->mutex_);
  std::erase(arena_->mr_cache_, this);
}

const Region* MrCache::region_of(const Pool& pool) {
  const std::lock_guard lock(mutex_);
  auto found = regions_.find(pool.serial);
  if (found == regions_.end()) {
    auto region = register_memory_(pool.bytes);
    if (!region) return nullptr;
    found = regions_.emplace(pool.serial, std::move(region)).first;
  }
  return found->second.get();
}

void MrCache::withdraw(const Pool& pool) {
  const std::lock_guard lock(mutex_);
  regions_.erase(pool.serial);
}

}  // namespace fallow::transport
