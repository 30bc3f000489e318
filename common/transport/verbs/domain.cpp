#include "common/transport/verbs/domain.hpp"

namespace fallow::transport::verbs {

Domain::Domain(ibv_context* device, std::shared_ptr<Arena> arena) : domain_(ibv_alloc_pd(device)) {
  if (!domain_) fail_errno("allocate a protection domain");
  if (!arena) return;
  mr_cache_ = std::make_unique<MrCache>(std::move(arena), [this](ByteSpan pool) {
    return register_payload(
        pool, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
  });
}

const char* Domain::device_name() const { return ibv_get_device_name(domain_->context->device); }

bool Domain::is_iwarp() const {
  return domain_->context->device->transport_type == IBV_TRANSPORT_IWARP;
}

MemoryRegion Domain::try_register(ByteSpan bytes, unsigned access) const {
  return MemoryRegion(ibv_reg_mr(domain_.get(), bytes.data(), bytes.size(), access));
}

std::unique_ptr<Region> Domain::register_payload(ByteSpan bytes, unsigned access) const {
  auto share = LockedShare::take(bytes.size());
  if (!share) return nullptr;
  auto result = std::make_unique<VerbsRegion>();
  result->region = try_register(bytes, access);
  if (!result->region) return nullptr;
  result->start = {reinterpret_cast<std::uintptr_t>(bytes.data()), result->region->rkey};
  result->share = std::move(*share);
  return result;
}

}  // namespace fallow::transport::verbs
