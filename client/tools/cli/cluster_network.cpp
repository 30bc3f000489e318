#include "client/tools/cli/cluster_network.hpp"

#include "common/base/capture.hpp"
#include "common/base/text.hpp"
#include "common/net/address.hpp"
#include "common/node/slurm_commands.hpp"
#include "common/transport/registry.hpp"

namespace fallow::cli {
namespace {

constexpr std::size_t kMostNodesTried = 4;

/// Our own name may resolve to nothing, or to a network that the nodes are not on.
IpAddress address_towards_nodes(const std::vector<std::string>& filter) {
  Command sinfo = node::slurm_command({"sinfo", "--noheader", "--Node", "--format=%o"});
  append(sinfo.arguments, filter);
  std::vector<std::string> nodes;
  try {
    nodes = split(trim(output_of(sinfo, 30s)), '\n');
  } catch (const Error& error) {
    fail(ErrorCode::unreachable,
         "cannot ask Slurm for its nodes: {}. Without Slurm, use `fallow local`", error.what());
  }
  std::erase(nodes, "");
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  nodes.resize(std::min(nodes.size(), kMostNodesTried));
  std::optional<IpAddress> found;
  std::string problem = "sinfo lists none with " + quote(join(filter, " "));
  for (const std::string& node : nodes) {
    try {
      // This machine may be one of them, under a name that means loopback here.
      if (!found || found->is_loopback()) found = IpAddress::resolve(node).source();
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  if (found) return *found;
  fail(ErrorCode::invalid_argument,
       "cannot find a way to Slurm's nodes: {}. Check the partition, or name an interface with "
       "--address",
       problem);
}

}  // namespace

void ClusterNetwork::add_options(const CommandLine& line) {
  line.option(
      "--address", "INTERFACE",
      [this](const std::string& text) {
        IpAddress::local(text);
        interface = text;
      },
      "The interface to use here and on the nodes, such as ib0 for RDMA (default: the one that "
      "connects them)");
  line.option("--transport", "NAME", into(transport, transport::check_choice),
              "Allow only shm, verbs, tcp, fabric or fabric:PROVIDER");
}

std::string ClusterNetwork::listen(const std::vector<std::string>& filter, int port) const {
  return (interface.empty() ? address_towards_nodes(filter) : IpAddress::local(interface))
      .with_port(static_cast<std::uint16_t>(port));
}

std::string ClusterNetwork::node_address() const {
  // An address of ours is not a node's, but it is on the same network.
  return interface.empty() || IpAddress::parse(interface) ? "auto" : interface;
}

}  // namespace fallow::cli
