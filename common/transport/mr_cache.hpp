#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "common/transport/arena.hpp"
#include "common/transport/locked_memory.hpp"
#include "common/wire/frame.hpp"

namespace fallow::transport {

/// Memory registered with a network device, until this is destroyed.
struct Region : NonMovable {
  virtual ~Region() = default;

  wire::Reference start;  ///< How a peer names the first byte.
  LockedShare share;
};

/// The pools of an Arena that one protection domain has registered, each on first use. Thread-safe.
class MrCache : NonMovable {
 public:
  /// Returns null if the memory cannot be registered.
  using RegisterMemory = std::function<std::unique_ptr<Region>(ByteSpan)>;

  MrCache(std::shared_ptr<Arena> arena, RegisterMemory register_memory);
  ~MrCache();

  /// Null if it cannot be registered. It lasts until the pool is withdrawn.
  const Region* region_of(const Pool& pool);
  void withdraw(const Pool& pool);

 private:
  std::shared_ptr<Arena> arena_;
  RegisterMemory register_memory_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::unique_ptr<Region>> regions_;
};

}  // namespace fallow::transport
