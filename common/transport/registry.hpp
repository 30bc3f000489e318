#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/net/port_range.hpp"
#include "common/net/rdma_settings.hpp"
#include "common/transport/attempt.hpp"
#include "common/transport/rdma_link.hpp"
#include "common/transport/shm/link.hpp"
#include "common/transport/tcp/link.hpp"

/// How a client and a worker come to hold the two ends of a link.
namespace fallow::transport {

using AnyLink = std::variant<std::unique_ptr<shm::ShmLink>, std::unique_ptr<RdmaLink>,
                             std::unique_ptr<tcp::TcpLink>>;

/// The transports that a choice ("auto", "shm", "verbs", "tcp", "fabric", "fabric:PROVIDER") stands
/// for, best first. Throws if the choice is unknown.
std::vector<std::string> expand_choice(const std::string& choice);
/// Passes `choice` through if it is one, and throws if not.
inline std::string check_choice(const std::string& choice) {
  expand_choice(choice);
  return choice;
}

struct DialContext;

struct ListenOptions {
  std::string address;
  std::string secret;
  PortRange ports{};
  bool is_shared = false;  ///< The worker has other clients, and must outlive this one.
  /// If it is set, the link uses its protection domains, and can expose as a client's does.
  DialContext* context = nullptr;
  RdmaSettings rdma{};
};

/// Does now what a transport's first use does to the whole process. That changes the environment
/// for a moment, which a thread beside the user's code must not.
void prepare(const std::string& transport) noexcept;

/// A worker's way in.
class Listener : NonMovable {
 public:
  virtual ~Listener() = default;

  /// What the client must be told. It travels through the executor, never in the open.
  [[nodiscard]] virtual std::string endpoint() const = 0;
  /// Waits for the client that holds the secret, and turns all others away.
  /// Returns nothing once `give_up` is readable.
  virtual std::optional<AnyLink> accept(int give_up) = 0;
};

namespace verbs {
class Domain;
}

/// What the channels of one lease share at the client. Several threads may dial with it at once.
struct DialContext {
  std::shared_ptr<Arena> arena;
  std::string secret;
  int channels = 1;
  /// Notify as iWARP must, even where a write can carry an immediate.
  bool notify_by_send = false;
  std::mutex domains_mutex{};
  /// One protection domain for each device.
  std::map<const void*, std::weak_ptr<verbs::Domain>> domains{};
};

/// One row of the table of transports.
struct Transport {
  std::string name;
  /// Its links are memory that both ends map, and so stay within one machine.
  bool shares_memory = false;
  /// It opens only where `native_transports` has it.
  bool needs_device = false;
  /// Another transport reaches the same devices, and is preferred.
  bool is_fallback = false;
  const char* remedy = "";  ///< If it does not open, and the error has none of its own.
  void (*prepare)() noexcept = nullptr;
  std::function<std::unique_ptr<Listener>(const ListenOptions&)> listen;
  std::function<AnyLink(const std::string& endpoint, DialContext&, const Attempt&)> dial;
};

/// Throws if there is none of that name.
const Transport& find(const std::string& name);

/// Throws an Error that says why, if this process cannot use the transport.
inline std::unique_ptr<Listener> listen(const std::string& transport,
                                        const ListenOptions& options) {
  return find(transport).listen(options);
}
inline AnyLink dial(const std::string& transport, const std::string& endpoint, DialContext& context,
                    const Attempt& attempt) {
  return find(transport).dial(endpoint, context, attempt);
}

/// This machine, or this build, lacks what a transport needs.
struct Unavailable : Error {
  Unavailable(const std::string& message, const char* new_remedy)
      : Error(ErrorCode::no_transport, message), remedy(new_remedy) {}

  const char* remedy;
};

}  // namespace fallow::transport
