#pragma once

#include "common/transport/fabric/endpoint.hpp"
#include "common/transport/rdma_link.hpp"

namespace fallow::transport::fabric {

/// A frame is a tagged send into a receive that is posted on the peer's slot. The tag is the slot's
/// number plus a random prefix, so nothing depends on order, and a stranger's message matches none.
class FabricLink final : public RdmaLink {
 public:
  /// Tags stay within the 48 bits that cxi has.
  static std::uint64_t random_prefix();

  /// Posts a receive on every slot. `memory` holds the ring layout; only the client has an `arena`.
  FabricLink(std::unique_ptr<Endpoint> endpoint, Mapping memory, const RingLayout& layout,
             std::uint64_t tag_prefix, std::shared_ptr<Arena> arena);
  ~FabricLink() override { fence(); }

  Endpoint& endpoint() { return *endpoint_; }
  /// Posts receives again on the slots that were consumed.
  void replenish() override;

  void send(unsigned slot, std::size_t body_bytes) override;
  void sleep(unsigned slot, Duration timeout) override;
  /// The wait descriptor of `net` spins, and efa has none.
  int arm() override { return -1; }
  void fence() final;
  std::unique_ptr<Region> pin(ByteSpan bytes) override;
  std::unique_ptr<Region> offer(ByteView bytes) override;

 private:
  enum class Work : std::uint8_t { receive, frame, transfer };
  /// Providers may use the first member as scratch space until the operation completes.
  struct Operation {
    fi_context2 scratch{};
    Work work = Work::transfer;
    unsigned slot = 0;
  };

  void progress() override;
  void wake() override;
  MrCache& mr_cache() override { return *mr_cache_; }
  void start_transfer(Direction direction, const Region& region, ByteSpan local,
                      wire::Reference remote) override;

  template <class Post>
  void post(const char* action, const Post& attempt);
  void complete(long count);
  std::unique_ptr<Region> register_payload(ByteSpan bytes, std::uint64_t access);

  Mapping memory_;
  std::array<Operation, kMostSlots + 1> receives_;
  std::array<Operation, kMostSlots + 1> sends_;
  Operation transfer_;
  std::array<fi_cq_entry, 8> batch_{};
  std::unique_ptr<Endpoint> endpoint_;
  std::unique_ptr<FabricRegion> region_;
  std::unique_ptr<MrCache> mr_cache_;
  std::uint64_t tag_prefix_;
  std::size_t inject_limit_;
};

}  // namespace fallow::transport::fabric
