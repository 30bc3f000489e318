#include <sys/stat.h>

#include <filesystem>

#include "client/cli/commands.hpp"
#include "client/cli/files.hpp"
#include "client/lib/connection.hpp"
#include "common/base/fail.hpp"
#include "common/base/locations.hpp"
#include "common/base/text.hpp"
#include "common/rpc/certificates.hpp"
#include "common/rpc/key.hpp"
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
  return 0;
}

void add_keys(const CommandLine& line) {
  const auto folder =
      std::make_shared<std::string>(std::filesystem::path(default_key_file()).parent_path());
  line.option("[FOLDER]", "", *folder, "Default: /etc/fallow for root, else ~/.config/fallow");
  line.footer("A key that exists is kept, so running this again only renews the certificate.");
  line.action([folder] { return make_keys(*folder); });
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
void tell_of_other_drains(detail::Connection& connection, const std::string& name) {
  const auto reply = connection.rpc().list_nodes();
  for (const auto& node : reply.nodes()) {
    const bool is_meant = name.empty() ? !node.drained().empty() : node.contact().name() == name;
    if (is_meant && !node.reason().empty())
      notice(printable(
          fmt::format("{} still lends nothing: {}", node.contact().name(), node.reason())));
  }
}

void add_drain(const CommandLine& line, bool drains) {
  struct Arguments {
    v1::DrainRequest request;
    bool all = false;
    bool now = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  v1::DrainRequest& request = arguments->request;
  line.option(
      "[NODE]", "",
      [&request](const std::string& name) { request.set_node(check_name(name, "it")); },
      "Its name, from `fallow nodes`");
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
    if (arguments->all != request.node().empty())
      fail(ErrorCode::invalid_argument, "give a NODE, or --all");
    request.set_all(arguments->all);
    request.set_now(arguments->now);
    detail::Connection connection;
    connection.rpc().drain(request);
    if (request.reason().empty()) tell_of_other_drains(connection, request.node());
    return 0;
  });
}

}  // namespace

void add_operations(const CommandLine& fallow) {
  add_release(fallow.subcommand("release", "End a lease of yours; an operator may end anybody's"));
  add_drain(fallow.subcommand("drain", "Grant nothing more on a node (operators)"), true);
  add_drain(fallow.subcommand("resume", "Let a drained node lend again (operators)"), false);
  add_keys(fallow.subcommand("keys", "Make the cluster's key and certificate"));
}

}  // namespace fallow::cli
