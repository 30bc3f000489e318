#include "client/tools/agent/http_endpoint.hpp"

#include <microhttpd.h>

#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/net/tcp_socket.hpp"

namespace fallow::agent {
namespace {

constexpr unsigned kMostHttpConnections = 512;
constexpr unsigned kIdleHttpSeconds = 60;

std::string_view header(MHD_Connection* connection, const char* name) {
  const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
  return value == nullptr ? "" : value;
}

unsigned status_for(const Error& error) {
  if (error.retry() == Error::Retry::later) return MHD_HTTP_TOO_MANY_REQUESTS;
  switch (error.code()) {
    case ErrorCode::invalid_argument: return MHD_HTTP_BAD_REQUEST;
    case ErrorCode::unknown_function: return MHD_HTTP_NOT_FOUND;
    case ErrorCode::function_failed:
    case ErrorCode::function_threw:
    case ErrorCode::reply_too_large:
    case ErrorCode::trapped: return MHD_HTTP_INTERNAL_SERVER_ERROR;
    case ErrorCode::bad_code:
    case ErrorCode::init_failed:
    case ErrorCode::node_lost:
    case ErrorCode::out_of_memory:
    case ErrorCode::worker_crashed: return MHD_HTTP_BAD_GATEWAY;
    case ErrorCode::timed_out: return MHD_HTTP_GATEWAY_TIMEOUT;
    default: return MHD_HTTP_SERVICE_UNAVAILABLE;
  }
}

}  // namespace

struct HttpEndpoint::Response {
  static Response of(Payload reply) {
    if (reply.format == Format::text) return {MHD_HTTP_OK, std::move(reply.bytes)};
    return {MHD_HTTP_OK, std::move(reply.bytes),
            reply.format == Format::json ? "application/json" : "application/octet-stream"};
  }
  static Response of(const Error& error) {
    return {status_for(error), error.what() + std::string("\n")};
  }

  MHD_Result queue(MHD_Connection* connection) {
    const Handle<MHD_Response, MHD_destroy_response> reply(
        MHD_create_response_from_buffer(body.size(), body.data(), MHD_RESPMEM_MUST_COPY));
    if (!reply) return MHD_NO;
    const auto add = [&](const char* name, const char* value) {
      MHD_add_response_header(reply.get(), name, value);
    };
    add("Content-Type", type);
    add("X-Content-Type-Options", "nosniff");
    if (!location.empty()) add("Location", location.c_str());
    if (status == MHD_HTTP_UNAUTHORIZED) add("WWW-Authenticate", "Bearer");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED) add("Allow", "POST");
    if (status == MHD_HTTP_TOO_MANY_REQUESTS) add("Retry-After", "1");
    return MHD_queue_response(connection, status, reply.get());
  }

  unsigned status = MHD_HTTP_OK;
  std::string body{};
  const char* type = "text/plain; charset=utf-8";
  std::string location{};
};

struct HttpEndpoint::Callbacks {
  struct Upload {
    std::string body;
    Bytes size = 0;
  };

  /// It runs for the headers, for each piece of the body, and then once more.
  static MHD_Result on_request(void* endpoint, MHD_Connection* connection, const char* path,
                               const char* method, const char* /*version*/, const char* piece,
                               std::size_t* size, void** state) noexcept try {
    auto& self = *static_cast<HttpEndpoint*>(endpoint);
    auto* upload = static_cast<Upload*>(*state);
    if (upload == nullptr) {
      if (auto refused = self.refusal(connection)) return refused->queue(connection);
      *state = new Upload();
      return MHD_YES;
    }
    const Bytes most = self.settings_.most_bytes;
    if (*size > 0) {
      // One that comes in chunks can be answered only at its end, which it may never have.
      upload->size += *size;
      if (upload->size <= most) upload->body.append(piece, *size);
      *size = 0;
      return upload->size <= 2 * most + kMiB ? MHD_YES : MHD_NO;
    }
    if (upload->size > most) return self.too_large().queue(connection);
    return self.respond(connection, method, path, std::move(upload->body)).queue(connection);
  } catch (const std::exception& error) {
    return Response::of(as_error(error)).queue(connection);
  }

  static void on_end(void* /*endpoint*/, MHD_Connection* /*connection*/, void** state,
                     MHD_RequestTerminationCode /*why*/) {
    delete static_cast<Upload*>(std::exchange(*state, nullptr));
  }
};

HttpEndpoint::HttpEndpoint(Serve settings, Call call)
    : settings_(std::move(settings)), call_(std::move(call)), meanwhile_([this] {
        if (is_closing_) fail(ErrorCode::cancelled, "the server is stopping");
      }) {
  const auto address = IpAddress::parse(settings_.address, settings_.port);
  if (!address) fail(ErrorCode::invalid_argument, "{} is no IP address", quote(settings_.address));
  Fd listener = listen_tcp(*address);
  settings_.port = bound_address(listener.get()).port();
  daemon_ = MHD_start_daemon(
      MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, nullptr,
      nullptr, Callbacks::on_request, this, MHD_OPTION_LISTEN_SOCKET, listener.release(),
      MHD_OPTION_NOTIFY_COMPLETED, Callbacks::on_end, nullptr, MHD_OPTION_CONNECTION_LIMIT,
      kMostHttpConnections, MHD_OPTION_CONNECTION_TIMEOUT, kIdleHttpSeconds, MHD_OPTION_END);
  if (daemon_ == nullptr) fail(ErrorCode::system, "cannot serve at {}", address->with_port(port()));
}

HttpEndpoint::~HttpEndpoint() {
  is_closing_ = true;
  MHD_stop_daemon(daemon_);
}

bool HttpEndpoint::is_within_rate() {
  const std::lock_guard lock(mutex_);
  const Time now = Clock::now();
  const Time next = std::max(paid_until_, now) + Duration(1s) / settings_.most_per_second;
  if (next > now + 1s) return false;
  paid_until_ = next;
  return true;
}

HttpEndpoint::Response HttpEndpoint::too_large() const {
  return {413, fmt::format("The body is past the limit of {}. See `fallow serve --max-size`.\n",
                           format_bytes(settings_.most_bytes))};
}

std::optional<HttpEndpoint::Response> HttpEndpoint::refusal(MHD_Connection* connection) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view given = header(connection, "Authorization");
  if (lower(given.substr(0, kScheme.size())) != kScheme ||
      !same_secret(trim(given.substr(kScheme.size())), settings_.token))
    return Response{MHD_HTTP_UNAUTHORIZED, "Send the token of `fallow serve` as a bearer token.\n"};
  if (to_number<Bytes>(header(connection, "Content-Length")).value_or(0) > settings_.most_bytes)
    return too_large();
  if (is_within_rate()) return {};
  return Response{
      MHD_HTTP_TOO_MANY_REQUESTS,
      fmt::format("The limit is {} a second. See `fallow serve --max-rate`.\n",
                  counted(static_cast<unsigned>(settings_.most_per_second), "request"))};
}

HttpEndpoint::Response HttpEndpoint::respond(MHD_Connection* connection, std::string_view method,
                                             std::string_view path, std::string body) {
  constexpr std::string_view kFunctions = "/functions/";
  constexpr std::string_view kCalls = "/calls/";
  if (path == "/health") return {};
  if (path.starts_with(kCalls)) {
    const auto found = async_calls_.find(std::string(path.substr(kCalls.size())));
    if (!found) return {MHD_HTTP_NOT_FOUND, "This server has no such call.\n"};
    if (!*found) return {MHD_HTTP_ACCEPTED, "The call has not ended.\n"};
    return std::visit([](const auto& outcome) { return Response::of(outcome); }, **found);
  }
  if (!path.starts_with(kFunctions))
    return {MHD_HTTP_NOT_FOUND, "There is no such path. POST to /functions/NAME.\n"};
  if (method != "POST") return {MHD_HTTP_METHOD_NOT_ALLOWED, "Call a function with POST.\n"};
  const std::string name(path.substr(kFunctions.size()));
  const Format format = lower(header(connection, "Content-Type")).starts_with("application/json")
                            ? Format::json
                            : Format::bytes;
  if (lower(header(connection, "Prefer")).find("respond-async") == std::string::npos)
    return Response::of(call_(name, format, body, meanwhile_));
  const Bytes size = body.size();
  const std::string id = async_calls_.start(size, [this, name, format, input = std::move(body)] {
    return call_(name, format, input, meanwhile_);
  });
  return {.status = MHD_HTTP_ACCEPTED, .body = id + "\n", .location = std::string(kCalls) + id};
}

}  // namespace fallow::agent
