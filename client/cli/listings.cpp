#include <nlohmann/json.hpp>

#include "client/cli/commands.hpp"
#include "client/lib/connection.hpp"
#include "common/base/fail.hpp"
#include "common/base/table.hpp"
#include "common/base/text.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class Strings>
std::vector<std::string> to_vector(const Strings& strings) {
  return {strings.begin(), strings.end()};
}

int print(const Json& entries, const Table& table, bool as_json) {
  fmt::print("{}", as_json ? entries.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"
                           : table.text());
  return 0;
}

int list_nodes(bool as_json) {
  const auto reply = detail::Connection().rpc().list_nodes();
  Json entries = Json::array();
  Table table({"NODE", ">CORES", ">IDLE", ">LEASED", ">MEMORY", ">IDLE MEMORY", "ADDRESS"});
  for (const auto& node : reply.nodes()) {
    const v1::NodeContact& contact = node.contact();
    entries.push_back({{"name", contact.name()},
                       {"cores", node.cores()},
                       {"idle_cores", node.idle_cores()},
                       {"leased_cores", node.leased_cores()},
                       {"memory", node.memory()},
                       {"idle_memory", node.idle_memory()},
                       {"numa_nodes", node.numa_nodes()},
                       {"address", contact.address()},
                       {"transports", to_vector(contact.transports())}});
    table.add({contact.name(), std::to_string(node.cores()), std::to_string(node.idle_cores()),
               std::to_string(node.leased_cores()), format_bytes(node.memory()),
               format_bytes(node.idle_memory()),
               contact.address().starts_with("unix") ? "local only" : contact.address()});
  }
  return print(entries, table, as_json);
}

int list_leases(bool as_json) {
  const auto reply = detail::Connection().rpc().list_leases();
  Json entries = Json::array();
  Table table({"LEASE", "USER", "CODE", "STATE", ">WORKERS", ">CORES", ">MEMORY", ">TIME LEFT",
               "NODES (REASON)"});
  for (const auto& lease : reply.leases()) {
    const char* state = lease.workers() == 0 ? "waiting" : "running";
    entries.push_back({{"id", lease.id()},
                       {"user", lease.user()},
                       {"code", lease.label()},
                       {"state", state},
                       {"workers", lease.workers()},
                       {"waiting_workers", lease.waiting_workers()},
                       {"cores", lease.cores()},
                       {"memory", lease.memory()},
                       {"nodes", to_vector(lease.nodes())},
                       {"seconds_left", static_cast<double>(lease.time_left_ms()) / 1000},
                       {"reason", lease.reason()}});
    std::string where = join(to_vector(lease.nodes()), ",");
    if (!lease.reason().empty())
      where += fmt::format("{}({})", where.empty() ? "" : " ", lease.reason());
    table.add({lease.id(), lease.user(), lease.label(), state,
               fmt::format("{}/{}", lease.workers(), lease.workers() + lease.waiting_workers()),
               std::to_string(lease.cores()), format_bytes(lease.memory()),
               format_duration(from_milliseconds(lease.time_left_ms())), where});
  }
  return print(entries, table, as_json);
}

void add(const CommandLine& line, int (*list)(bool)) {
  const auto as_json = std::make_shared<bool>(false);
  line.flag("--json", *as_json, "Print one JSON array");
  line.action([as_json, list] { return list(*as_json); });
}

}  // namespace

void add_listings(const CommandLine& fallow) {
  add(fallow.subcommand("nodes", "List the nodes, and their idle cores and memory"), list_nodes);
  add(fallow.subcommand("leases", "List the leases, and why any of them waits"), list_leases);
}

}  // namespace fallow::cli
