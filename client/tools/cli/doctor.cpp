#include "client/tools/cli/commands.hpp"
#include "client/tools/doctor/checks.hpp"
#include "common/base/text.hpp"
#include "common/net/host_list.hpp"

namespace fallow::cli {
namespace {

struct DoctorArguments {
  std::string config;
  std::vector<std::string> nodes;
  bool makes_no_calls = false;
  bool as_json = false;
};

void keep_named(doctor::Findings& findings, v1::ListNodesReply& listing,
                const std::vector<std::string>& names) {
  std::set<std::string> unseen(names.begin(), names.end());
  const std::set<std::string> wanted = unseen;
  auto& nodes = *listing.mutable_nodes();
  const auto rest = std::ranges::remove_if(nodes, [&](const auto& node) {
    unseen.erase(node.contact().name());
    unseen.erase(host_of_node(node.contact().name()));
    return !names_node(wanted, node.contact().name());
  });
  nodes.erase(rest.begin(), rest.end());
  for (const std::string& name : unseen) {
    findings.add({"executor",
                  doctor::Level::fault,
                  "the manager has no node of that name",
                  "See `fallow nodes`, or run `fallow doctor` there",
                  {name}});
  }
}

int run_doctor(const DoctorArguments& arguments) {
  using namespace doctor;
  const auto names = read_hosts(arguments.nodes, "--nodes", kMostInAFile);
  Findings findings;
  const auto node = check_node_config(findings, arguments.config);
  check_locked_memory(findings);
  check_devices(findings);
  check_transports(findings, node ? node->address : std::nullopt);
  check_host_name(findings);
  check_folder(findings, "TMPDIR", environment_variable("TMPDIR").value_or("/tmp"),
               "Set TMPDIR to another");
  check_wasm_compiler(findings);
  if (node) {
    check_cgroups(findings, *node);
    check_user_namespaces(findings);
  }
  auto cluster = check_manager(findings, node);
  if ((node && node->is_beside_slurm) ||
      (cluster &&
       std::ranges::any_of(cluster->listing.nodes(), &v1::ListNodesReply::Node::has_slurm)))
    check_slurm(findings, node);
  if (cluster) {
    if (!names.empty()) keep_named(findings, cluster->listing, names);
    check_nodes(findings, *cluster);
  }
  if (cluster && !arguments.makes_no_calls) {
    findings.attempt("calls", "Install Fallow again", [&] {
      check_calls(findings, *cluster, installed_library(FALLOW_BIN_TO_LIB, "doctor.so"));
    });
  }
  fmt::print("{}", arguments.as_json ? findings.json() : findings.text());
  return findings.has_fault() ? 1 : 0;
}

}  // namespace

void add_doctor(const CommandLine& fallow) {
  const auto arguments = std::make_shared<DoctorArguments>();
  const CommandLine line = fallow.subcommand(
      "doctor", "Check this machine and the cluster, and print each fault's remedy");
  line.option("--config", "FILE", arguments->config,
              "Check this machine as the node that FILE describes (default for root: "
              "/etc/fallow/executor.toml)");
  line.repeated(
      "-w,--nodes", "LIST",
      [arguments](const std::string& list) { arguments->nodes.push_back(list); },
      "Check only these nodes, such as n[01-16] (default: all)");
  line.flag("--no-calls", arguments->makes_no_calls, "Take no lease");
  line.flag("--json", arguments->as_json, "Print one JSON array");
  line.action([arguments] { return run_doctor(*arguments); });
}

}  // namespace fallow::cli
