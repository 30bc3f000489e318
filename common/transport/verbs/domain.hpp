#pragma once

#include <infiniband/verbs.h>

#include "common/transport/mr_cache.hpp"

namespace fallow::transport::verbs {

using MemoryRegion = Handle<ibv_mr, ibv_dereg_mr>;

struct VerbsRegion final : Region {
  MemoryRegion region;
};

/// A protection domain. Its keys are good on all of its queue pairs, so each lease has its own.
class Domain : NonMovable {
 public:
  /// The client passes its arena; the worker has none.
  Domain(ibv_context* device, std::shared_ptr<Arena> arena);

  [[nodiscard]] ibv_pd* get() const { return domain_.get(); }
  [[nodiscard]] const char* device_name() const;
  [[nodiscard]] bool is_iwarp() const;

  /// Returns null, with errno set, if the device or the locked-memory limit refuses.
  [[nodiscard]] MemoryRegion try_register(ByteSpan bytes, unsigned access) const;
  /// The same, within the share of locked memory that payloads have.
  [[nodiscard]] std::unique_ptr<Region> register_payload(ByteSpan bytes, unsigned access) const;

  MrCache& mr_cache() { return *mr_cache_; }

 private:
  Handle<ibv_pd, ibv_dealloc_pd> domain_;
  std::unique_ptr<MrCache> mr_cache_;
};

}  // namespace fallow::transport::verbs
