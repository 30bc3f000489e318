#include <sys/stat.h>

#include <filesystem>
#include <set>
#include <thread>

#include "client/api/connection.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/files.hpp"
#include "common/base/fail.hpp"
#include "common/base/locations.hpp"
#include "common/base/text.hpp"
#include "common/http/tokens.hpp"
#include "common/net/host_list.hpp"
#include "common/rpc/certificates.hpp"
#include "common/rpc/key.hpp"
#include "common/rpc/target.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::cli {
namespace {

int make_keys(const std::string& folder) {
  const std::string key_file = folder + "/cluster.key";
  const std::string certificate = folder + "/cluster.crt";
  umask(022);  // Users must be able to reach the certificate.
  const bool is_new = rpc::make_key(key_file);
  const auto key = rpc::read_key(key_file);
  if (!key) fail(ErrorCode::bad_config, "key file {} is a link to nothing", quote(key_file));
  OutputFile(certificate).commit(rpc::make_authority(*key));
  fmt::print("{} {}: secret; the manager and every executor need it\n", is_new ? "Made" : "Kept",
             printable(key_file));
  fmt::print("Made {}: public; at a site, every client needs it\n", printable(certificate));
  umask(077);
  const std::string token = folder + "/metrics.token";
  OutputFile(token).commit(http::metrics_token(*key) + "\n");
  fmt::print("Made {}: secret; Prometheus needs it\n", printable(token));
  return 0;
}

void add_keys(const CommandLine& line) {
  const auto folder =
      std::make_shared<std::string>(std::filesystem::path(default_key_file()).parent_path());
  line.option("[FOLDER]", "", *folder, "Default: /etc/fallow for root, else ~/.config/fallow");
  line.footer("A key that exists is kept, so running this again only renews the certificate.");
  line.action([folder] { return make_keys(*folder); });
}

void add_page(const CommandLine& line) {
  const auto valid = std::make_shared<Duration>(12h);
  line.option("--for", "T", into(*valid, parse_duration), "How long the link works (default: 12h)");
  line.footer("Whoever has the link sees what you may: keep it to yourself.");
  line.action([valid] {
    v1::OpenPageRequest request;
    request.set_valid_ms(to_milliseconds(*valid));
    const std::string link = detail::Connection().rpc().open_page(request);
    fmt::print("{}\n", printable(link));
    const std::vector<std::string> parts = split(link, '/');
    if (const std::string place = parts.size() > 2 ? parts[2] : ""; rpc::is_local(place)) {
      notice(printable(fmt::format(
          "only the manager's machine can open it. From another, first run `ssh -N -L {}:{} HOST`",
          place.substr(place.rfind(':') + 1), place)));
    }
    return 0;
  });
}

void add_release(const CommandLine& line) {
  const auto request = std::make_shared<v1::EndLeaseRequest>();
  line.option(
      "LEASE", "", [request](const std::string& id) { request->set_lease(check_name(id, "it")); },
      "Its id, from `fallow leases`");
  line.action([request] {
    detail::Connection().rpc().end_lease(*request);
    return 0;
  });
}

/// A node may be drained by name and with all the others, and one `resume` undoes only one.
void tell_of_other_drains(detail::Connection& connection, const std::set<std::string>& names) {
  const auto reply = connection.rpc().list_nodes();
  for (const auto& node : reply.nodes()) {
    const bool is_meant =
        names.empty() ? !node.drained().empty() : names.contains(node.contact().name());
    if (is_meant && !node.reason().empty())
      notice(printable(fmt::format("{} still lends nothing: {}{}", node.contact().name(),
                                   node.reason(), names.empty() ? ". Resume it by its name" : "")));
  }
}

/// Goes on past a name that the manager does not know, and returns the exit status.
int drain_each(rpc::Client& rpc, v1::DrainRequest request, const std::set<std::string>& names) {
  int status = 0;
  for (const std::string& name : names) {
    request.set_node(check_name(name, "a node's name"));
    for (const Time deadline = Clock::now() + 5s;; std::this_thread::sleep_for(100ms)) {
      try {
        rpc.drain(request);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::limit_exceeded && Clock::now() < deadline) continue;
        if (error.code() != ErrorCode::invalid_argument) throw;
        notice(error.what());
        status = exit_status(error);
      }
      break;
    }
  }
  return status;
}

void add_drain(const CommandLine& line, bool drains) {
  struct Arguments {
    v1::DrainRequest request;
    std::vector<std::string> lists;
    bool all = false;
    bool now = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  v1::DrainRequest& request = arguments->request;
  line.rest("NODE", arguments->lists, "A name from `fallow nodes`, or a list such as n[01-16]");
  line.flag("--all", arguments->all,
            drains ? "The whole cluster, nodes that join later included"
                   : "Undo `fallow drain --all`. Nodes drained by name stay so");
  if (drains) {
    request.set_reason("no reason given");
    line.option(
        "--reason", "TEXT",
        [&request](const std::string& text) { request.set_reason(check_name(text, "it")); },
        "What `fallow nodes` will show");
    line.flag("--now", arguments->now, "Also reclaim the running workers");
  }
  line.action([arguments, &request] {
    if (arguments->all != arguments->lists.empty())
      fail(ErrorCode::invalid_argument, "give a NODE, or --all");
    request.set_all(arguments->all);
    request.set_now(arguments->now);
    const auto listed = read_hosts(arguments->lists, "NODE", kMostInAFile);
    const std::set names(listed.begin(), listed.end());
    detail::Connection connection;
    if (arguments->all) connection.rpc().drain(request);
    const int status = drain_each(connection.rpc(), request, names);
    if (request.reason().empty()) tell_of_other_drains(connection, names);
    return status;
  });
}

}  // namespace

void add_operations(const CommandLine& fallow) {
  add_page(fallow.subcommand("page", "Print a link to the manager's status page"));
  add_release(fallow.subcommand("release", "End a lease of yours; an operator may end anybody's"));
  add_drain(fallow.subcommand("drain", "Grant nothing more on a node (operators)"), true);
  add_drain(fallow.subcommand("resume", "Let a drained node lend again (operators)"), false);
  add_keys(fallow.subcommand("keys", "Make the cluster's key, certificate and metrics token"));
}

}  // namespace fallow::cli
