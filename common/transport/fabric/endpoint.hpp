#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "common/transport/fabric/library.hpp"
#include "common/transport/fabric/providers.hpp"
#include "common/transport/mr_cache.hpp"

namespace fallow::transport::fabric {

struct Closer {
  template <class T>
  void operator()(T* object) const noexcept {
    fi_close(&object->fid);
  }
  void operator()(fi_info* info) const noexcept { library().freeinfo(info); }
};

template <class T>
using Owned = std::unique_ptr<T, Closer>;

struct FabricRegion final : Region {
  Owned<fid_mr> region;
  void* descriptor = nullptr;
};

std::string error_text(long result);

/// A reliable datagram endpoint with one peer, in a domain of its own.
///
/// Channels share no domain: progress is per domain, so one thread's wait would take another's
/// completions, and cxi binds every region to one endpoint in any case.
class Endpoint : NonMovable {
 public:
  /// `host` is an address of this machine, for the providers that use one.
  Endpoint(const Provider& provider, const std::string& host, std::uint16_t port = 0,
           bool may_block = true);

  [[nodiscard]] std::string name() const;
  void set_peer(const std::string& name);

  /// Registers memory as the provider's mr_mode demands. Throws if it cannot.
  std::unique_ptr<FabricRegion> register_memory(ByteSpan bytes, std::uint64_t access);
  /// The same for memory that only this end names, which many providers need no region for.
  std::unique_ptr<FabricRegion> register_local(ByteSpan bytes, std::uint64_t access);

  /// Closing the endpoint stops writes in flight; closing a region does not.
  /// Returns false if the provider wants the regions that are bound to it closed first.
  bool close() noexcept;

  [[nodiscard]] const Provider& provider() const { return provider_; }
  [[nodiscard]] const fi_info& info() const { return *info_; }
  [[nodiscard]] fid_ep* get() const { return endpoint_.get(); }
  [[nodiscard]] fid_cq* queue() const { return queue_.get(); }
  [[nodiscard]] fi_addr_t peer() const { return peer_; }
  /// Whether fi_cq_sread works: efa, for one, has no wait object.
  [[nodiscard]] bool can_block() const { return can_block_; }

 private:
  void check(long result, std::string_view action) const;

  Provider provider_;
  // Destroyed bottom to top.
  Owned<fi_info> info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> addresses_;
  Owned<fid_cq> queue_;
  Owned<fid_ep> endpoint_;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  bool can_block_ = true;
};

}  // namespace fallow::transport::fabric
