#include "common/transport/fabric/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <sched.h>

#include <cstring>
#include <fstream>

#include "common/base/process.hpp"
#include "common/base/secret.hpp"

namespace fallow::transport::fabric {
namespace {

constexpr std::size_t kLongestName = 256;

bool is_on_this_numa_node(const fi_info* info) {
  const fi_bus_attr* bus = info->nic == nullptr ? nullptr : info->nic->bus_attr;
  if (bus == nullptr || bus->bus_type != FI_BUS_PCI) return false;
  const fi_pci_attr& pci = bus->attr.pci;
  unsigned ours = 0;
  unsigned its = 0;
  return getcpu(nullptr, &ours) == 0 &&
         std::ifstream(fmt::format("/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.{:x}/numa_node",
                                   pci.domain_id, pci.bus_id, pci.device_id, pci.function_id)) >>
             its &&
         its == ours;
}

/// Of the nearest device, or null if there is none.
Owned<fi_info> ask_for_info(const Provider& provider, const std::string& host, std::uint16_t port) {
  const Owned<fi_info> hints(library().dupinfo(nullptr));
  if (!hints) fail_errno("ask libfabric for a provider", ENOMEM);
  // Only what efa and cxi have too: tagged sends in no order, and plain reads and writes.
  hints->caps = FI_MSG | FI_TAGGED | FI_RMA;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->fabric_attr->prov_name = strdup(provider.name);
  // Any thread may free a Buffer, which closes its region.
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

  fi_info* list = nullptr;
  const bool by_ip = provider.has_ip_address;
  const std::string service = std::to_string(port);
  library().getinfo(kApiVersion, by_ip ? host.c_str() : nullptr,
                    by_ip && port != 0 ? service.c_str() : nullptr, by_ip ? FI_SOURCE : 0,
                    hints.get(), &list);
  const Owned<fi_info> owner(list);
  // The provider itself where it has datagram endpoints, else under ofi_rxm; never under ofi_rxd.
  for (const std::string& wanted :
       {std::string(provider.name), provider.name + std::string(";ofi_rxm")}) {
    std::vector<const fi_info*> found;
    for (const fi_info* info = list; info != nullptr; info = info->next) {
      if (wanted == info->fabric_attr->prov_name) found.push_back(info);
    }
    if (found.empty()) continue;
    const auto near = std::ranges::find_if(found, is_on_this_numa_node);
    return Owned<fi_info>(library().dupinfo(near == found.end() ? found.front() : *near));
  }
  return nullptr;
}

Owned<fi_info> find_info(const Provider& provider, const std::string& host, std::uint16_t port) {
  if (auto info = ask_for_info(provider, host, port)) return info;
  // The verbs provider binds the port as it looks, and finds nothing if that is taken.
  if (port != 0 && ask_for_info(provider, host, 0)) fail_errno("bind a port", EADDRINUSE);
  const auto chosen = environment_variable("FI_PROVIDER");
  fail(ErrorCode::no_transport, "libfabric has no {} provider{}{}", provider.name,
       provider.has_ip_address ? " for " + host : " with a device",
       chosen ? fmt::format(". FI_PROVIDER is {}, which may hide it", quote(*chosen)) : "");
}

/// Calls one of libfabric's constructors and takes what it makes.
template <class T, class Open>
int open_into(Owned<T>& owner, const Open& open) {
  T* object = nullptr;
  const int result = open(&object);
  if (result == 0) owner.reset(object);
  return result;
}

}  // namespace

std::string error_text(long result) {
  return library().strerror(static_cast<int>(std::abs(result)));
}

Endpoint::Endpoint(const Provider& provider, const std::string& host, std::uint16_t port,
                   bool may_block)
    : provider_(provider), info_(find_info(provider, host, port)) {
  check(open_into(fabric_,
                  [&](auto out) { return library().fabric(info_->fabric_attr, out, nullptr); }),
        "open the fabric");
  check(open_into(domain_,
                  [&](auto out) { return fi_domain(fabric_.get(), info_.get(), out, nullptr); }),
        "open a domain");

  fi_av_attr table{};
  table.type = FI_AV_TABLE;
  table.count = 1;
  check(open_into(addresses_,
                  [&](auto out) { return fi_av_open(domain_.get(), &table, out, nullptr); }),
        "open an address vector");

  fi_cq_attr queue{};
  queue.size = std::size_t{4} * (kMostSlots + 1);
  queue.format = FI_CQ_FORMAT_CONTEXT;
  const auto open_queue = [&](fi_wait_obj wait) {
    queue.wait_obj = wait;
    return open_into(queue_,
                     [&](auto out) { return fi_cq_open(domain_.get(), &queue, out, nullptr); });
  };
  can_block_ = may_block && ((provider.prefers_poll && open_queue(FI_WAIT_POLLFD) == 0) ||
                             open_queue(FI_WAIT_UNSPEC) == 0);
  if (!can_block_) check(open_queue(FI_WAIT_NONE), "open a completion queue");

  check(open_into(endpoint_,
                  [&](auto out) { return fi_endpoint(domain_.get(), info_.get(), out, nullptr); }),
        "open an endpoint");
  check(fi_ep_bind(get(), &addresses_->fid, 0), "bind the address vector");
  check(fi_ep_bind(get(), &queue_->fid, FI_TRANSMIT | FI_RECV), "bind the completion queue");
  check(fi_enable(get()), "enable an endpoint");
}

std::string Endpoint::name() const {
  std::string name(kLongestName, '\0');
  std::size_t length = name.size();
  check(fi_getname(&endpoint_->fid, name.data(), &length), "read an endpoint's name");
  name.resize(length);
  return name;
}

void Endpoint::set_peer(const std::string& name) {
  // The provider decides how much to read, so give it more than any name needs.
  std::string padded = name;
  padded.resize(kLongestName + 1);
  if (fi_av_insert(addresses_.get(), padded.data(), 1, &peer_, 0, nullptr) != 1) {
    fail(ErrorCode::unreachable, "libfabric's {} provider cannot use the peer's address",
         provider_.name);
  }
}

std::unique_ptr<FabricRegion> Endpoint::register_memory(ByteSpan bytes, std::uint64_t access) {
  const fi_domain_attr& domain = *info_->domain_attr;
  // Where we pick the key, it is all that keeps a stranger who finds the port out of the memory.
  const std::size_t key_bits = 8 * std::clamp<std::size_t>(domain.mr_key_size, 1, 8);
  const std::uint64_t key = random_number() >> (64 - key_bits);
  auto result = std::make_unique<FabricRegion>();
  check(open_into(result->region,
                  [&](auto out) {
                    return fi_mr_reg(domain_.get(), bytes.data(), bytes.size(), access, 0, key, 0,
                                     out, nullptr);
                  }),
        "register memory");
  fid_mr* region = result->region.get();
  if ((domain.mr_mode & FI_MR_ENDPOINT) != 0) {
    check(fi_mr_bind(region, &endpoint_->fid, 0), "bind a region");
    check(fi_mr_enable(region), "enable a region");
  }
  const bool by_address = (domain.mr_mode & FI_MR_VIRT_ADDR) != 0;
  result->start = {by_address ? reinterpret_cast<std::uintptr_t>(bytes.data()) : 0,
                   fi_mr_key(region)};
  result->descriptor = fi_mr_desc(region);
  return result;
}

std::unique_ptr<FabricRegion> Endpoint::register_local(ByteSpan bytes, std::uint64_t access) {
  if ((info_->domain_attr->mr_mode & FI_MR_LOCAL) == 0) return std::make_unique<FabricRegion>();
  return register_memory(bytes, access);
}

bool Endpoint::close() noexcept {
  if (endpoint_ && fi_close(&endpoint_->fid) == -FI_EBUSY) return false;
  (void)endpoint_.release();  // NOLINT(bugprone-unused-return-value): it is closed.
  return true;
}

void Endpoint::check(long result, std::string_view action) const {
  if (result >= 0) return;
  const bool is_limit = provider_.pins_memory && locked_memory_limit() && result == -FI_ENOMEM;
  fail(ErrorCode::system, "cannot {} with libfabric's {} provider: {}", action, provider_.name,
       is_limit ? locked_memory_advice() : error_text(result));
}

}  // namespace fallow::transport::fabric
