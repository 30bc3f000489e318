#include <cstring>
#include <mutex>

#include "common/base/secret.hpp"
#include "common/transport/verbs/connection.hpp"
#include "common/wire/codec.hpp"

namespace fallow::transport::verbs {
namespace {

constexpr const char* kInstallDriver =
    "Install the device's user-space driver (ibverbs-providers, or libibverbs on RHEL), load "
    "ib_uverbs and rdma_ucm, and let users open /dev/infiniband/*";

// 7 means "for ever" to some devices, and a dead peer must end in an error.
constexpr std::uint8_t kRetries = 6;

struct Endpoint {
  std::string host;
  std::uint16_t port = 0;
  Level level = 0;
  RdmaSettings settings{};  ///< The node's, which hold for both ends.

  void fields(auto& visit) { visit(host, port, level, settings); }
};

/// The private data of a connection request, and of its answer, which has no secret.
struct Hello {
  std::string secret;
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  Level level = 0;
  bool notify_by_send = false;

  void fields(auto& visit) { visit(secret, address, key, level, notify_by_send); }
};

static_assert(4 + wire::kSecretBytes + 8 + 4 + 2 <= 56, "InfiniBand carries 56 bytes of it");

struct Event {
  rdma_cm_event_type type;
  int status;
  rdma_cm_id* id;
  std::string data;
  std::uint8_t reads_in_flight;
};

EventChannel make_event_channel() {
  // Clients fork. Older kernels then give the parent copies of its registered pages, unless this
  // is called before the first registration.
  static std::once_flag once;
  std::call_once(once, [] {
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  });
  int count = 0;
  const Handle<ibv_device*, ibv_free_device_list> devices(ibv_get_device_list(&count));
  if (count == 0) throw Unavailable("there is no RDMA device", kInstallDriver);
  EventChannel channel(rdma_create_event_channel());
  if (!channel) fail_errno("open /dev/infiniband/rdma_cm (is the rdma_ucm module loaded?)");
  set_nonblocking(channel->fd);
  return channel;
}

ConnectionId make_id(const EventChannel& events) {
  rdma_cm_id* id = nullptr;
  check_system(rdma_create_id(events.get(), &id, nullptr, RDMA_PS_TCP), "make an RDMA endpoint");
  return ConnectionId(id);
}

void set_option(const ConnectionId& id, int option, int value, const char* action) {
  auto byte = static_cast<std::uint8_t>(value);
  if (value >= 0)
    check_system(rdma_set_option(id.get(), RDMA_OPTION_ID, option, &byte, sizeof byte), action);
}

/// Before the route is resolved, or the connection accepted.
void set_options(const RdmaSettings& settings, const ConnectionId& id) {
  set_option(id, RDMA_OPTION_ID_TOS, settings.traffic_class, "apply network.traffic_class");
  set_option(id, RDMA_OPTION_ID_ACK_TIMEOUT, settings.ack_timeout, "apply network.ack_timeout");
}

[[noreturn]] void fail_as_rejected(int reason, std::string_view action) {
  // InfiniBand's and RoCE's reasons. iWARP gives an errno.
  constexpr int kNobodyListens = 8;
  constexpr int kByTheProgram = 28;
  if (reason == kByTheProgram || reason < 0)
    fail(ErrorCode::unauthenticated, "the worker refused the channel");
  fail(ErrorCode::unreachable, "cannot {}: the connection was rejected with reason {}{}", action,
       reason, reason == kNobodyListens ? " (nothing listens there)" : "");
}

std::optional<Event> take_event(const EventChannel& events) {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(events.get(), &event) != 0) return {};
  const Handle<rdma_cm_event, rdma_ack_cm_event> acknowledge(event);
  const rdma_conn_param& sent = event->param.conn;
  Event copy{event->event, event->status, event->id, {}, sent.responder_resources};
  if (sent.private_data != nullptr) {
    copy.data.assign(static_cast<const char*>(sent.private_data), sent.private_data_len);
  }
  return copy;
}

Event expect(const EventChannel& events, rdma_cm_event_type wanted, const Attempt& attempt,
             std::string_view action) {
  while (attempt.await(events->fd)) {
    auto event = take_event(events);
    if (!event) continue;
    if (event->type == wanted) return *event;
    if (event->type == RDMA_CM_EVENT_REJECTED) fail_as_rejected(event->status, action);
    fail(ErrorCode::unreachable, "cannot {}: {} ({})", action, rdma_event_str(event->type),
         errno_text(std::abs(event->status)));
  }
  fail(ErrorCode::unreachable, "cannot {}: no answer", action);
}

std::string introduce(const Connection& connection, const std::string& secret) {
  return wire::encode(Hello{secret, reinterpret_cast<std::uintptr_t>(connection.memory.data()),
                            connection.region->rkey, connection.level, connection.notify_by_send});
}

rdma_conn_param parameters(const Connection& connection, const std::string& hello) {
  rdma_conn_param result{};
  result.private_data = hello.data();
  result.private_data_len = static_cast<std::uint8_t>(hello.size());
  result.responder_resources = result.initiator_depth = connection.reads_in_flight;
  result.retry_count = result.rnr_retry_count = kRetries;
  return result;
}

void adopt(Connection& connection, const Hello& peer) {
  connection.peer = {peer.address, peer.key};
  connection.notify_by_send = connection.notify_by_send || peer.notify_by_send;
  // A tighter ring layout fits inside the memory and queues of a roomier one.
  connection.level = std::max(connection.level, std::min(peer.level, kTightest));
}

/// rdmacm makes a sender wait 655 ms when no receive is posted. iWARP has no such timer.
void shorten_retry_delay(const Connection& connection) {
  ibv_qp_attr attributes{};
  attributes.min_rnr_timer = 12;  // 0.64 ms
  ibv_modify_qp(connection.id->qp, &attributes, IBV_QP_MIN_RNR_TIMER);
}

std::optional<Hello> authenticate(const std::string& data, const std::string& secret) {
  try {
    auto hello = wire::decode<Hello>(data);
    if (same_secret(hello.secret, secret) && hello.level <= kTightest) return hello;
    return {};
  } catch (const Error&) {
    return {};
  }
}

std::shared_ptr<Domain> domain_for(ibv_context* device, DialContext& context) {
  const std::lock_guard lock(context.domains_mutex);
  auto domain = context.domains[device].lock();
  if (!domain) context.domains[device] = domain = std::make_shared<Domain>(device, context.arena);
  return domain;
}

}  // namespace

Acceptor::Acceptor(const ListenOptions& options)
    : secret_(options.secret),
      context_(options.context),
      level_(level_within(locked_memory_limit(), 1)),
      settings_(options.rdma),
      events_(make_event_channel()) {
  const std::string host = IpAddress::local(options.address).host();
  options.ports.take_one([&](std::uint16_t port) {
    IpAddress address = IpAddress::parse(host, port).value();
    id_ = make_id(events_);
    const bool is_bound = !address.is_loopback() && rdma_bind_addr(id_.get(), address.get()) == 0;
    if (!is_bound && !address.is_loopback() && (errno == EADDRINUSE || errno == EADDRNOTAVAIL) &&
        port != 0) {
      fail_errno("bind an RDMA port");
    }
    if (!is_bound || id_->verbs == nullptr) {
      fail(ErrorCode::no_transport,
           "no RDMA device has the address {}. Give the executor one that has (network.address, or "
           "--address for `fallow local`)",
           host);
    }
    check_system(rdma_listen(id_.get(), 16), "listen for RDMA connections");
  });
}

std::string Acceptor::endpoint() const {
  const IpAddress address(rdma_get_local_addr(id_.get()));
  return wire::encode(Endpoint{address.host(), address.port(), level_, settings_});
}

std::unique_ptr<Connection> Acceptor::accept(int give_up) {
  for (;;) {
    std::array fds{pollfd{give_up, POLLIN, 0}, pollfd{events_->fd, POLLIN, 0}};
    poll_until(fds, Clock::now() + kForever);
    if (fds[0].revents != 0) return nullptr;
    const auto request = take_event(events_);
    if (!request || request->type != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
    EventChannel own_events;  // Outlives `id`.
    ConnectionId id(request->id);
    const auto hello = authenticate(request->data, secret_);
    if (!hello) {
      rdma_reject(id.get(), nullptr, 0);
      continue;
    }

    // On a channel of its own, strangers' requests cannot come between its events.
    own_events = make_event_channel();
    check_system(rdma_migrate_id(id.get(), own_events.get()), "move an RDMA endpoint");
    set_options(settings_, id);
    auto domain = context_ != nullptr ? domain_for(id->verbs, *context_)
                                      : std::make_shared<Domain>(id->verbs, nullptr);
    auto connection = std::make_unique<Connection>(std::move(id), domain, hello->level);
    connection->events = std::move(own_events);
    connection->notify_by_send = domain->is_iwarp();
    connection->reads_in_flight =
        std::clamp<std::uint8_t>(request->reads_in_flight, 1, connection->reads_in_flight);
    adopt(*connection, *hello);
    const std::string answer = introduce(*connection, "");
    rdma_conn_param accepted = parameters(*connection, answer);
    check_system(rdma_accept(connection->id.get(), &accepted), "accept an RDMA connection");
    const auto has_given_up = [give_up] { return wait_readable(give_up, Clock::now()); };
    try {
      expect(connection->events, RDMA_CM_EVENT_ESTABLISHED, Attempt(has_given_up),
             "accept the client");
    } catch (const Error&) {
      if (has_given_up()) return nullptr;
      throw;
    }
    shorten_retry_delay(*connection);
    return connection;
  }
}

std::unique_ptr<Connection> connect(const std::string& endpoint, DialContext& context,
                                    const Attempt& attempt) {
  constexpr int kResolveMs = 5000;
  const auto worker = wire::decode<Endpoint>(endpoint);
  auto address = IpAddress::parse(worker.host, worker.port);
  if (!address) fail(ErrorCode::protocol, "the worker's address is malformed");

  EventChannel events = make_event_channel();
  ConnectionId id = make_id(events);
  set_options(worker.settings, id);
  const std::string reach = "reach " + worker.host + " through an RDMA device";
  check_system(rdma_resolve_addr(id.get(), nullptr, address->get(), kResolveMs), reach);
  expect(events, RDMA_CM_EVENT_ADDR_RESOLVED, attempt, reach);
  check_system(rdma_resolve_route(id.get(), kResolveMs), reach);
  expect(events, RDMA_CM_EVENT_ROUTE_RESOLVED, attempt, reach);

  const auto domain = domain_for(id->verbs, context);
  const Level level = std::max(worker.level, level_within(locked_memory_limit(), context.channels));
  auto connection = std::make_unique<Connection>(std::move(id), domain, level);
  connection->events = std::move(events);
  connection->notify_by_send = context.notify_by_send || domain->is_iwarp();

  const std::string hello = introduce(*connection, context.secret);
  rdma_conn_param wanted = parameters(*connection, hello);
  check_system(rdma_connect(connection->id.get(), &wanted), reach);
  const Event answer = expect(connection->events, RDMA_CM_EVENT_ESTABLISHED, attempt, reach);
  adopt(*connection, wire::decode<Hello>(answer.data));
  shorten_retry_delay(*connection);
  return connection;
}

}  // namespace fallow::transport::verbs
