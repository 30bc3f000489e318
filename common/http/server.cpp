#include "common/http/server.hpp"

#include <microhttpd.h>
#include <netinet/in.h>

#include <array>

#include "common/base/log.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/http/tokens.hpp"
#include "common/net/tcp_socket.hpp"
#include "common/rpc/target.hpp"

namespace fallow::http {
namespace {

// Strangers can connect, so all that they can cost is bounded.
constexpr unsigned kMostConnections = 128;
constexpr unsigned kMostFromOneAddress = 32;
constexpr unsigned kIdleSeconds = 10;

constexpr std::array<std::pair<const char*, const char*>, 4> kHeaders{{
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "no-referrer"},
    {"Cache-Control", "no-store"},
}};

std::string token_of(MHD_Connection* connection) {
  constexpr std::string_view kScheme = "bearer ";
  const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
  const std::string_view text = value == nullptr ? "" : value;
  return std::string(lower(text).starts_with(kScheme) ? trim(text.substr(kScheme.size())) : "");
}

MHD_Result on_request(void* server, MHD_Connection* connection, const char* path,
                      const char* method, const char* /*version*/, const char* /*upload*/,
                      std::size_t* /*upload_size*/, void** /*state*/) noexcept try {
  Response response = static_cast<Server*>(server)->respond(method, {path, token_of(connection)});
  const Handle<MHD_Response, MHD_destroy_response> reply(MHD_create_response_from_buffer(
      response.body.size(), response.body.data(), MHD_RESPMEM_MUST_COPY));
  if (!reply) return MHD_NO;
  MHD_add_response_header(reply.get(), "Content-Type", response.type);
  for (const auto& [name, value] : kHeaders) MHD_add_response_header(reply.get(), name, value);
  if (response.status == 401) MHD_add_response_header(reply.get(), "WWW-Authenticate", "Bearer");
  if (response.status == 405) MHD_add_response_header(reply.get(), "Allow", "GET, HEAD");
  return MHD_queue_response(connection, response.status, reply.get());
} catch (const std::exception&) {
  return MHD_NO;
}

/// Sets `port` to the one that it got.
Fd listen_at(const std::string& target, std::uint16_t& port) {
  const rpc::TargetClaim claim(target);
  std::vector<IpAddress> addresses = rpc::addresses_of(target);
  std::ranges::stable_sort(addresses, {}, [](const IpAddress& it) { return it.get()->sa_family; });
  for (const IpAddress& address : addresses) {
    try {
      Fd socket = listen_tcp(address);
      port = bound_address(socket.get()).port();
      return socket;
    } catch (const Error&) {
      if (&address == &addresses.back()) throw;
    }
  }
  fail(ErrorCode::system, "cannot listen at {}: it has no address", target);
}

}  // namespace

Server::Server(const Settings& settings, const std::string& key, Routes routes)
    : routes_(std::move(routes)),
      metrics_token_(metrics_token(key)),
      has_open_metrics_(settings.has_open_metrics) {
  Fd listener;
  std::uint16_t port = 0;
  try {
    const rpc::BindAddress bind_address = rpc::find_bind_address(settings.listen);
    if (!bind_address.remark.empty()) log::warning("web.listen: {}", bind_address.remark);
    listener = listen_at(bind_address.target, port);
  } catch (const Error& error) {
    fail(error.code(), "web.listen: {}", error.what());
  }
  const std::string host = settings.listen.substr(0, settings.listen.rfind(':'));
  url_ = fmt::format("http://{}/", rpc::reachable_form(fmt::format("{}:{}", host, port)));
  daemon_ = MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION, 0,
                             nullptr, nullptr, on_request, this, MHD_OPTION_LISTEN_SOCKET,
                             listener.release(), MHD_OPTION_CONNECTION_LIMIT, kMostConnections,
                             MHD_OPTION_PER_IP_CONNECTION_LIMIT, kMostFromOneAddress,
                             MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, MHD_OPTION_END);
  if (daemon_ == nullptr) fail(ErrorCode::system, "web.listen: cannot serve at {}", url_);
}

Server::~Server() { MHD_stop_daemon(daemon_); }

Response Server::respond(std::string_view method, const Request& request) const try {
  if (method != "GET" && method != "HEAD") return {405, "Nothing can be changed from here.\n"};
  if (request.path != "/metrics") {
    return (routes_.pages ? routes_.pages(request) : std::nullopt)
        .value_or(Response{404, "There is no such page. Metrics are at /metrics.\n"});
  }
  if (!has_open_metrics_ && !same_secret(request.token, metrics_token_)) {
    return {401,
            "Send the metrics.token that `fallow keys` makes, as a bearer token; or set "
            "web.open_metrics.\n"};
  }
  return {200, routes_.metrics(), "text/plain; version=0.0.4; charset=utf-8"};
} catch (const std::future_error&) {
  return {503, "The daemon is stopping.\n"};
} catch (const Error& error) {
  return {503, error.what() + std::string("\n")};
}

}  // namespace fallow::http
