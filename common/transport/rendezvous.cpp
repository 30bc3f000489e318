#include "common/transport/rendezvous.hpp"

#include "common/base/text.hpp"
#include "common/transport/fabric/providers.hpp"
#include "common/transport/fabric/rendezvous.hpp"
#include "common/transport/shm/rendezvous.hpp"
#include "common/transport/verbs/rendezvous.hpp"

namespace fallow::transport {

std::vector<std::string> expand_choice(const std::string& choice) {
  std::vector<std::string> all{"shm", "verbs"};
  for (const fabric::Provider& provider : fabric::kProviders) all.emplace_back(provider.transport);
  const std::string wanted = lower(choice);
  if (wanted == "auto") return all;
  std::vector<std::string> chosen;
  for (const std::string& name : all) {
    if (name == wanted || name.starts_with(wanted + ":")) chosen.push_back(name);
  }
  if (chosen.empty()) {
    all.insert(all.begin() + 2, "fabric");
    fail(ErrorCode::invalid_argument, "there is no transport {}. Choose from: auto, {}",
         quote(choice), join(all, ", "));
  }
  return chosen;
}

void prepare(const std::string& transport) noexcept {
  if (transport.starts_with("fabric")) fabric::prepare();
}

std::unique_ptr<Listener> listen(const std::string& transport, const ListenOptions& options) {
  if (transport == "shm") return shm::listen(options);
  if (transport == "verbs") return verbs::listen(options);
  return fabric::listen(fabric::find_provider(transport), options);
}

AnyLink dial(const std::string& transport, const std::string& endpoint, DialContext& context,
             const Attempt& attempt) {
  if (transport == "shm") return shm::dial(endpoint, context, attempt);
  if (transport == "verbs") return verbs::dial(endpoint, context, attempt);
  return fabric::dial(fabric::find_provider(transport), endpoint, context, attempt);
}

}  // namespace fallow::transport
