#include "common/transport/fabric/link.hpp"

#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <bit>
#include <thread>

#include "common/base/secret.hpp"

namespace fallow::transport::fabric {

std::uint64_t FabricLink::random_prefix() { return random_number() >> 22 << 5; }

FabricLink::FabricLink(std::unique_ptr<Endpoint> endpoint, Mapping memory, const RingLayout& layout,
                       std::uint64_t tag_prefix, std::shared_ptr<Arena> arena)
    : RdmaLink(layout, memory.data(),
               std::min<std::size_t>(endpoint->info().ep_attr->max_msg_size, kGiB)),
      memory_(std::move(memory)),
      endpoint_(std::move(endpoint)),
      region_(endpoint_->register_local(memory_.bytes(), FI_SEND | FI_RECV)),
      tag_prefix_(tag_prefix),
      inject_limit_(endpoint_->info().tx_attr->inject_size) {
  if (arena) {
    mr_cache_ = std::make_unique<MrCache>(std::move(arena), [this](ByteSpan pool) {
      return register_payload(pool, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
    });
  }
  for (unsigned slot = 0; slot <= layout.window(); ++slot) {
    receives_[slot] = {.work = Work::receive, .slot = slot};
    sends_[slot] = {.work = Work::frame, .slot = slot};
    RdmaLink::consume(slot);
  }
  FabricLink::replenish();
}

/// A provider says "again" while it connects or its queue is full, and for ever to a dead peer.
template <class Post>
void FabricLink::post(const char* action, const Post& attempt) {
  for (;;) {
    const long result = attempt();
    if (result == 0) return;
    if (result != -FI_EAGAIN) {
      throw LinkBroken(fmt::format("libfabric cannot {}: {}", action, error_text(result)));
    }
    keep_waiting();
  }
}

void FabricLink::replenish() {
  for (; consumed_ != 0; consumed_ &= consumed_ - 1) {
    const auto slot = static_cast<unsigned>(std::countr_zero(consumed_));
    post("post a receive", [&] {
      return fi_trecv(endpoint_->get(), incoming(slot), layout().frame_bytes(slot),
                      region_->descriptor, FI_ADDR_UNSPEC, tag_prefix_ | slot, 0, &receives_[slot]);
    });
  }
}

void FabricLink::send(unsigned slot, std::size_t body_bytes) {
  const std::size_t size = wire::kHeadBytes + body_bytes;
  const std::uint64_t tag = tag_prefix_ | slot;
  if (size <= inject_limit_) {
    post("send", [&] {
      return fi_tinject(endpoint_->get(), outgoing(slot), size, endpoint_->peer(), tag);
    });
  } else {
    sending_ |= bit(slot);
    post("send", [&] {
      return fi_tsend(endpoint_->get(), outgoing(slot), size, region_->descriptor,
                      endpoint_->peer(), tag, &sends_[slot]);
    });
  }
  // After the send, off the caller's clock. The provider holds a frame that comes first.
  replenish();
}

void FabricLink::start_transfer(Direction direction, const Region& region, ByteSpan local,
                                wire::Reference remote) {
  void* descriptor = static_cast<const FabricRegion&>(region).descriptor;
  const iovec here{local.data(), local.size()};
  const fi_rma_iov there{remote.address, local.size(), remote.key};
  const fi_msg_rma message{&here, &descriptor, 1, endpoint_->peer(), &there, 1, &transfer_, 0};
  if (direction == Direction::read) {
    post("read", [&] { return fi_readmsg(endpoint_->get(), &message, FI_COMPLETION); });
  } else {
    // Nothing orders the reply behind the write, so the write must be there before we send it.
    post("write", [&] {
      return fi_writemsg(endpoint_->get(), &message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    });
  }
}

void FabricLink::progress() {
  complete(fi_cq_read(endpoint_->queue(), batch_.data(), batch_.size()));
}

void FabricLink::complete(long count) {
  for (long i = 0; i < count; ++i) {
    const auto* operation = static_cast<Operation*>(batch_[static_cast<std::size_t>(i)].op_context);
    switch (operation->work) {
      case Work::receive: arrived_ |= bit(operation->slot); break;
      case Work::frame: sending_ &= ~bit(operation->slot); break;
      case Work::transfer: transferring_ = false; break;
    }
  }
  if (count >= 0 || count == -FI_EAGAIN || count == -FI_ETIMEDOUT || count == -FI_EINTR ||
      count == -FI_ECANCELED) {
    return;
  }
  fi_cq_err_entry failure{};
  if (count == -FI_EAVAIL && fi_cq_readerr(endpoint_->queue(), &failure, 0) == 1)
    count = failure.err;
  note_failure("a libfabric operation failed: " + error_text(count));
}

void FabricLink::sleep(unsigned slot, Duration timeout) {
  if (poll(slot) != nullptr || interrupted_) return;
  if (!endpoint_->can_block()) {
    std::this_thread::sleep_for(std::min<Duration>(timeout, 500us));
    return;
  }
  complete(fi_cq_sread(endpoint_->queue(), batch_.data(), batch_.size(), nullptr,
                       static_cast<int>(to_milliseconds(std::min<Duration>(timeout, 1h)))));
}

void FabricLink::wake() {
  if (endpoint_->can_block()) fi_cq_signal(endpoint_->queue());
}

void FabricLink::fence() {
  const bool closed = endpoint_->close();
  mr_cache_.reset();
  region_.reset();
  if (!closed) endpoint_->close();
}

std::unique_ptr<Region> FabricLink::pin(ByteSpan bytes) {
  return register_payload(bytes, FI_READ | FI_WRITE);
}

std::unique_ptr<Region> FabricLink::offer(ByteView bytes) {
  return register_payload({const_cast<std::byte*>(bytes.data()), bytes.size()}, FI_REMOTE_READ);
}

std::unique_ptr<Region> FabricLink::register_payload(ByteSpan bytes, std::uint64_t access) {
  auto share = endpoint_->provider().pins_memory ? LockedShare::take(bytes.size()) : LockedShare();
  if (!share) return nullptr;
  try {
    auto region = (access & FI_REMOTE_READ) != 0 ? endpoint_->register_memory(bytes, access)
                                                 : endpoint_->register_local(bytes, access);
    region->share = std::move(*share);
    return region;
  } catch (const Error&) {
    return nullptr;  // The payload goes through the window instead.
  }
}

}  // namespace fallow::transport::fabric
