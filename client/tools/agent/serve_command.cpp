#include "client/tools/agent/serve_command.hpp"

#include <unistd.h>

#include "client/agent/agent_client.hpp"
#include "client/tools/agent/http_endpoint.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/net/address.hpp"

namespace fallow::agent {
namespace {

constexpr std::size_t kShortestToken = 16;

void read_address(const std::string& text, Serve& settings) {
  const std::size_t colon = text.rfind(':');
  settings.port = static_cast<std::uint16_t>(parse_number(text.substr(colon + 1), 0, UINT16_MAX));
  if (colon == std::string::npos || colon == 0) return;
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto address = IpAddress::parse(host);
  settings.address = (address ? *address : IpAddress::resolve(host)).host();
}

/// Makes the file if it is not there.
std::string read_token(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0) {
    const std::string draft = path + "." + random_hex(4);
    write_file(draft, random_hex(24) + "\n");
    std::ignore = link(draft.c_str(), path.c_str());  // Another server may be making it too.
    unlink(draft.c_str());
  }
  std::string text = read_file(path, 4 * kKiB);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::string token(trim(text));
  if (token.size() < kShortestToken || printable(token) != token)
    fail(ErrorCode::invalid_argument,
         "{} must have one line of at least {} characters. Remove it to have one made", quote(path),
         kShortestToken);
  return token;
}

int serve(Serve settings, std::string token_file) {
  AgentClient agent;
  agent.folder().make();
  if (token_file.empty()) token_file = agent.folder().path() + "/http.token";
  settings.token = read_token(token_file);
  settings.cluster = Cluster::here();
  const IpAddress address = IpAddress::parse(settings.address).value();
  if (!address.is_loopback())
    notice("other machines can connect, and the token crosses the network in the clear");
  // The agent serves them itself where it can, which saves each call a trip.
  std::optional<HttpEndpoint> own;
  for (bool has_told = false;; has_told = true) {
    settings.port =
        agent.is_local()
            ? agent.ask(settings)
            : own.emplace(settings,
                          [&](const std::string& name, Format format, std::string_view input,
                              const std::function<void()>& meanwhile) {
                            return AgentClient::borrow()->ask(
                                Invoke{name, {format, std::string(input)}, settings.cluster},
                                meanwhile);
                          })
                  .port();
    if (!has_told) {
      notice(fmt::format("POST to /functions/NAME, with the bearer token in {}",
                         printable(token_file)));
      write_all(STDOUT_FILENO, fmt::format("http://{}\n", address.with_port(settings.port)),
                "standard output");
    }
    while (own) pause();
    while (!agent.await_end(1h)) {
    }
  }
}

}  // namespace

void add_serve(const CommandLine& line) {
  const auto settings = std::make_shared<Serve>(Serve{.address = IpAddress::loopback().host()});
  const auto token_file = std::make_shared<std::string>();
  line.option(
      "--listen", "[HOST:]PORT",
      [settings](const std::string& text) { read_address(text, *settings); },
      "Default: any free port on loopback");
  line.option("--token-file", "FILE", *token_file,
              "It is made if it is not there (default: one in the state folder)");
  line.option("--max-size", "SIZE",
              into(settings->most_bytes,
                   [](const std::string& text) {
                     return std::min(parse_bytes(text), limits::kNamedPayload);
                   }),
              "Of a request's body, up to 1G (default: 16M)");
  line.number("--max-rate", settings->most_per_second, 1, 1'000'000'000,
              "Requests a second (default: 100000)");
  line.footer("It prints its address, and serves until it is interrupted.");
  line.action([settings, token_file] { return serve(*settings, *token_file); });
}

}  // namespace fallow::agent
