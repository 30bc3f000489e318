#include "common/transport/registry.hpp"

#include "common/base/text.hpp"
#include "common/transport/fabric/connect.hpp"
#include "common/transport/fabric/providers.hpp"
#include "common/transport/shm/connect.hpp"
#include "common/transport/tcp/connect.hpp"
#include "common/transport/verbs/connect.hpp"

namespace fallow::transport {
namespace {

constexpr const char* kGiveAnAddress =
    "Give the device's interface, such as ib0, an IP address. On a node, name it in "
    "network.address";

std::vector<Transport> make_transports() {
  std::vector<Transport> all{{.name = "shm",
                              .shares_memory = true,
                              .remedy = "Allow Unix sockets",
                              .listen = shm::listen,
                              .dial = shm::dial},
                             {.name = "verbs",
                              .needs_device = true,
                              .remedy = kGiveAnAddress,
                              .listen = verbs::listen,
                              .dial = verbs::dial}};
  for (const fabric::Provider& provider : fabric::kProviders) {
    const bool is_over_verbs = provider.has_ip_address && provider.pins_memory;
    all.push_back(
        {.name = std::string(provider.transport),
         .needs_device = !provider.is_tcp,
         .is_fallback = is_over_verbs,
         .remedy = is_over_verbs
                       ? kGiveAnAddress
                       : "Use a libfabric that has this provider; `fi_info -l` lists them",
         .prepare = fabric::prepare,
         .listen = std::bind_front(fabric::listen, std::cref(provider)),
         .dial = std::bind_front(fabric::dial, std::cref(provider))});
  }
  all.insert(std::ranges::find(all.begin() + 1, all.end(), false, &Transport::needs_device),
             {.name = "tcp",
              .remedy = "Give this machine an IP address. On a node, name it in network.address",
              .listen = tcp::listen,
              .dial = tcp::dial});
  return all;
}

/// Never destroyed, since threads may still dial as the process exits.
const std::vector<Transport>& transports() {
  static const auto* const kAll = new std::vector(make_transports());
  return *kAll;
}

}  // namespace

const Transport& find(const std::string& name) {
  const auto found = std::ranges::find(transports(), name, &Transport::name);
  if (found == transports().end())
    fail(ErrorCode::no_transport, "this release has no transport {}", quote(name));
  return *found;
}

std::vector<std::string> expand_choice(const std::string& choice) {
  const std::string wanted = lower(choice);
  std::vector<std::string> chosen;
  for (const Transport& transport : transports()) {
    if (wanted == "auto" || transport.name == wanted || transport.name.starts_with(wanted + ":"))
      chosen.push_back(transport.name);
  }
  if (!chosen.empty()) return chosen;
  std::vector<std::string> all = expand_choice("auto");
  all.insert(all.begin() + 2, "fabric");
  fail(ErrorCode::invalid_argument, "there is no transport {}. Choose from: auto, {}",
       quote(choice), join(all, ", "));
}

void prepare(const std::string& transport) noexcept {
  for (const Transport& known : transports()) {
    if (known.name == transport && known.prepare != nullptr) known.prepare();
  }
}

}  // namespace fallow::transport
