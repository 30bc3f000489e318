#include "client/api/connection.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/listing.hpp"
#include "common/base/datetime.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/net/address.hpp"
#include "common/rpc/image_messages.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::cli {
namespace {

template <class Strings>
std::vector<std::string> to_vector(const Strings& strings) {
  return {strings.begin(), strings.end()};
}

using Node = v1::ListNodesReply::Node;

Json slurm_entry(const v1::ListNodesReply::SlurmNode& part) {
  return {{"job_cores", part.job_cores()},
          {"job_memory", part.job_memory()},
          {"lendable_cores", part.lendable_cores()},
          {"lendable_cpus", part.lendable_cpus()},
          {"lendable_memory", part.lendable_memory()},
          {"lendable_core_seconds", part.lendable_core_seconds()},
          {"lendable_gib_seconds", part.lendable_byte_seconds() / kGiB},
          {"partitions", to_vector(part.partitions())},
          {"job_protection", text_or_null(part.job_protection())},
          {"next_start",
           part.planned_unix() == 0 ? Json() : Json(format_utc(1000 * part.planned_unix()))}};
}

Json node_entry(const Node& node) {
  static const std::string kHere = host_identity();
  const v1::NodeContact& contact = node.contact();
  return {{"name", contact.name()},
          {"cores", node.cores()},
          {"idle_cores", node.idle_cores()},
          {"leased_cores", node.leased_cores()},
          {"memory", node.memory()},
          {"idle_memory", node.idle_memory()},
          {"numa_nodes", node.numa_nodes()},
          {"address", contact.address()},
          {"is_this_machine", contact.host() == kHere},
          {"transports", to_vector(contact.transports())},
          {"limits", contact.limits()},
          {"release", text_or_null(node.release())},
          {"features", rpc::from_wire(contact.features())},
          {"drained", text_or_null(node.drained())},
          {"reason", text_or_null(node.reason())},
          {"slurm", node.has_slurm() ? slurm_entry(node.slurm()) : Json()}};
}

int list_nodes(bool as_json) {
  auto reply = detail::Connection().rpc().list_nodes();
  std::ranges::sort(*reply.mutable_nodes(), {},
                    [](const Node& node) { return node.contact().name(); });
  const bool has_slurm = std::ranges::any_of(reply.nodes(), &Node::has_slurm);
  const auto pick = [has_slurm](std::vector<std::string> cells) {
    if (has_slurm) return cells;
    for (const int slurms : {9, 6, 2}) cells.erase(cells.begin() + slurms);
    return cells;
  };
  Json entries = Json::array();
  Table table(pick({"NODE", ">CORES", ">JOBS'", ">IDLE", ">LEASED", ">MEMORY", ">JOBS' MEMORY",
                    ">IDLE MEMORY", "LIMITS", "JOB PROTECTION", "ADDRESS", "STATE"}));
  double core_seconds = 0;
  double byte_seconds = 0;
  for (const Node& node : reply.nodes()) {
    const v1::NodeContact& contact = node.contact();
    entries.push_back(node_entry(node));
    const std::string state = node.drained().empty() ? node.reason() : "drained: " + node.drained();
    table.add(pick({contact.name(), std::to_string(node.cores()),
                    std::to_string(node.slurm().job_cores()), std::to_string(node.idle_cores()),
                    std::to_string(node.leased_cores()), format_bytes(node.memory()),
                    format_bytes(node.slurm().job_memory()), format_bytes(node.idle_memory()),
                    contact.limits(), node.slurm().job_protection(),
                    contact.address().starts_with("unix") ? "local only" : contact.address(),
                    state.empty() ? "lending" : state}));
    core_seconds += node.slurm().lendable_core_seconds();
    byte_seconds += node.slurm().lendable_byte_seconds();
  }
  print(entries, table, as_json);
  if (has_slurm && !as_json) {
    fmt::print(
        "\nSince the manager started, {:.2f} core-hours and {:.2f} GiB-hours could have been "
        "lent.\n",
        core_seconds / 3600, byte_seconds / 3600 / kGiB);
  }
  return 0;
}

int list_leases(bool as_json) {
  const auto reply = detail::Connection().rpc().list_leases();
  Json entries = Json::array();
  Table table({"LEASE", "USER", "CODE", "STATE", ">WORKERS", ">CORES", ">MEMORY", ">TIME LEFT",
               "NODES (REASON)"});
  Names names;
  for (const auto& lease : reply.leases()) {
    const char* without_workers = lease.paused_workers() > 0 ? "paused" : "waiting";
    const char* state = lease.workers() > 0 ? "running" : without_workers;
    entries.push_back({{"id", lease.id()},
                       {"user", names.of(lease.uid())},
                       {"uid", lease.uid()},
                       {"code", lease.label()},
                       {"account", text_or_null(lease.account())},
                       {"state", state},
                       {"workers", lease.workers()},
                       {"waiting_workers", lease.waiting_workers()},
                       {"paused_workers", lease.paused_workers()},
                       {"paused_for_share", lease.paused_for_share()},
                       {"cores", lease.cores()},
                       {"memory", lease.memory()},
                       {"nodes", to_vector(lease.nodes())},
                       {"seconds_left", static_cast<double>(lease.time_left_ms()) / 1000},
                       {"reason", lease.reason()}});
    std::string where = join(to_vector(lease.nodes()), ",");
    const std::string paused =
        lease.paused_workers() > 0 ? fmt::format("{} paused: ", lease.paused_workers()) : "";
    if (!lease.reason().empty())
      where += fmt::format("{}({}{})", where.empty() ? "" : " ", paused, lease.reason());
    table.add(
        {lease.id(), names.of(lease.uid()), lease.label(), state,
         fmt::format("{}/{}", lease.workers(),
                     lease.workers() + std::max(lease.waiting_workers(), lease.paused_workers())),
         std::to_string(lease.cores()), format_bytes(lease.memory()),
         format_duration(from_milliseconds(lease.time_left_ms())), where});
  }
  return print(entries, table, as_json);
}

}  // namespace

void add_listings(const CommandLine& fallow) {
  add_listing(fallow.subcommand("nodes", "List the nodes, and their idle cores and memory"),
              list_nodes);
  add_listing(fallow.subcommand("leases", "List the leases, and why any of them waits"),
              list_leases);
}

}  // namespace fallow::cli
