#include "common/transport/fabric/connect.hpp"

#include "common/base/secret.hpp"
#include "common/net/address.hpp"
#include "common/transport/fabric/link.hpp"
#include "common/wire/codec.hpp"

namespace fallow::transport::fabric {
namespace {

/// Providers that pin memory need megabytes of it for themselves, so a tighter channel would not
/// help them, and the others have no need of one.
/// A send costs so much that the slots are large.
constexpr RingLayout kLayout{kMostSlots, 32 * kKiB + wire::kHeadBytes,
                             kRingLayouts[0].window_bytes};

struct Address {
  std::string host;
  std::string name;
  std::uint64_t tag_prefix = 0;

  void fields(auto& visit) { visit(host, name, tag_prefix); }
};

struct Hello {
  std::string secret;
  std::string name;

  void fields(auto& visit) { visit(secret, name); }
};

std::unique_ptr<FabricLink> open_link(const Provider& provider, const std::string& host,
                                      std::uint16_t port, std::uint64_t tag_prefix,
                                      std::shared_ptr<Arena> arena) {
  return std::make_unique<FabricLink>(std::make_unique<Endpoint>(provider, host, port),
                                      Mapping::anonymous(kLayout.total_bytes()), kLayout,
                                      tag_prefix, std::move(arena));
}

/// While it lasts, the link waits for its device no longer than the attempt does.
class DeadlineGuard : NonMovable {
 public:
  DeadlineGuard(FabricLink& link, const Attempt& attempt) : link_(link) {
    link_.check_while_waiting([&attempt] {
      if (attempt.is_over()) throw LinkBroken("the peer does not answer");
    });
  }
  ~DeadlineGuard() { link_.check_while_waiting({}); }

 private:
  FabricLink& link_;
};

void say(FabricLink& link, const std::string& text) {
  link.compose(kLayout.window()).size = text.size();
  std::memcpy(link.outbox(kLayout.window()), text.data(), text.size());
  link.send(kLayout.window(), text.size());
}

std::optional<std::string> hear(FabricLink& link) {
  link.sleep(kLayout.window(), 10ms);
  const wire::Head* head = link.poll(kLayout.window());
  if (head == nullptr) return {};
  std::string text(reinterpret_cast<const char*>(link.inbox(kLayout.window())),
                   std::min<std::size_t>(head->size, kLayout.chunk_bytes()));
  link.consume(kLayout.window());
  link.replenish();
  return text;
}

class FabricListener final : public Listener {
 public:
  FabricListener(const Provider& provider, const ListenOptions& options)
      : secret_(options.secret),
        address_{IpAddress::local(options.address).host(), "", FabricLink::random_prefix()} {
    (provider.has_ip_address ? options.ports : PortRange()).take_one([&](std::uint16_t port) {
      link_ = open_link(provider, address_.host, port, address_.tag_prefix,
                        options.context != nullptr ? options.context->arena : nullptr);
      if (provider.is_tcp && port != 0) borrowed_ = IpAddress::parse(address_.host, port);
    });
    address_.name = link_->endpoint().name();
  }

  [[nodiscard]] std::string endpoint() const override { return wire::encode(address_); }

  std::optional<AnyLink> accept(int give_up) override {
    const auto has_given_up = [give_up] { return wait_readable(give_up, Clock::now()); };
    while (!has_given_up()) {
      const auto text = hear(*link_);
      const auto client = text ? authenticate(*text) : std::nullopt;
      if (!client) continue;
      link_->endpoint().set_peer(*client);
      // The provider would listen for as long as the link lasts, and one group has more links than
      // a firewall has ports. libfabric has no call that stops it.
      if (borrowed_) stop_listening_at(*borrowed_);
      try {
        const Attempt attempt(has_given_up);
        const DeadlineGuard bound(*link_, attempt);
        say(*link_, "");
        return std::move(link_);
      } catch (const LinkBroken&) {
        if (!has_given_up()) throw;
      }
    }
    return {};
  }

 private:
  /// The client's name. A stranger gets no answer, which would take a connection of ours.
  [[nodiscard]] std::optional<std::string> authenticate(const std::string& text) const {
    try {
      auto hello = wire::decode<Hello>(text);
      if (same_secret(hello.secret, secret_)) return std::move(hello.name);
      return {};
    } catch (const Error&) {
      return {};
    }
  }

  std::string secret_;
  Address address_;
  std::optional<IpAddress> borrowed_;  ///< The TCP port, if it is from the node's range.
  std::unique_ptr<FabricLink> link_;
};

}  // namespace

void prepare() noexcept {
  try {
    library();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first use says why.
  }
}

std::unique_ptr<Listener> listen(const Provider& provider, const ListenOptions& options) {
  return std::make_unique<FabricListener>(provider, options);
}

std::unique_ptr<RdmaLink> dial(const Provider& provider, const std::string& endpoint,
                               const DialContext& context, const Attempt& attempt) {
  const auto worker = wire::decode<Address>(endpoint);
  const auto remote = IpAddress::parse(worker.host, 1);
  if (!remote) fail(ErrorCode::protocol, "the worker's address is malformed");
  const std::string host = provider.has_ip_address ? remote->source().host() : "";
  auto link = open_link(provider, host, 0, worker.tag_prefix, context.arena);
  link->endpoint().set_peer(worker.name);

  const DeadlineGuard bound(*link, attempt);
  say(*link, wire::encode(Hello{context.secret, link->endpoint().name()}));
  while (!hear(*link)) {
    if (attempt.is_over()) {
      fail(ErrorCode::unreachable, "the worker at {} does not answer, or refused the channel",
           worker.host);
    }
  }
  return link;
}

}  // namespace fallow::transport::fabric
