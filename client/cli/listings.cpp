#include <nlohmann/json.hpp>

#include "client/cli/commands.hpp"
#include "client/lib/connection.hpp"
#include "common/base/calendar.hpp"
#include "common/base/fail.hpp"
#include "common/base/table.hpp"
#include "common/base/text.hpp"
#include "common/base/users.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class Strings>
std::vector<std::string> to_vector(const Strings& strings) {
  return {strings.begin(), strings.end()};
}

/// The user database may be slow, so each name is looked up once.
class Names {
 public:
  const std::string& of(UserId uid) {
    if (!known_.contains(uid)) known_[uid] = user_name(uid);
    return known_[uid];
  }

 private:
  std::map<UserId, std::string> known_;
};

int print(const Json& entries, const Table& table, bool as_json) {
  fmt::print("{}", as_json ? entries.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"
                           : table.text());
  return 0;
}

int list_nodes(bool as_json) {
  const auto reply = detail::Connection().rpc().list_nodes();
  Json entries = Json::array();
  Table table({"NODE", ">CORES", ">IDLE", ">LEASED", ">MEMORY", ">IDLE MEMORY", "LIMITS", "ADDRESS",
               "STATE"});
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
                       {"transports", to_vector(contact.transports())},
                       {"limits", contact.limits()},
                       {"drained", node.drained().empty() ? Json() : Json(node.drained())}});
    table.add({contact.name(), std::to_string(node.cores()), std::to_string(node.idle_cores()),
               std::to_string(node.leased_cores()), format_bytes(node.memory()),
               format_bytes(node.idle_memory()), contact.limits(),
               contact.address().starts_with("unix") ? "local only" : contact.address(),
               node.drained().empty() ? "lending" : "drained: " + node.drained()});
  }
  return print(entries, table, as_json);
}

int list_leases(bool as_json) {
  const auto reply = detail::Connection().rpc().list_leases();
  Json entries = Json::array();
  Table table({"LEASE", "USER", "CODE", "STATE", ">WORKERS", ">CORES", ">MEMORY", ">TIME LEFT",
               "NODES (REASON)"});
  Names names;
  for (const auto& lease : reply.leases()) {
    const char* state = lease.workers() == 0 ? "waiting" : "running";
    entries.push_back({{"id", lease.id()},
                       {"user", names.of(lease.uid())},
                       {"uid", lease.uid()},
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
    table.add({lease.id(), names.of(lease.uid()), lease.label(), state,
               fmt::format("{}/{}", lease.workers(), lease.workers() + lease.waiting_workers()),
               std::to_string(lease.cores()), format_bytes(lease.memory()),
               format_duration(from_milliseconds(lease.time_left_ms())), where});
  }
  return print(entries, table, as_json);
}

struct UsageArguments {
  v1::GetUsageRequest request;
  bool by_lease = false;
  bool as_json = false;
  bool as_csv = false;
};

int list_usage(UsageArguments& arguments) {
  if (arguments.as_json && arguments.as_csv)
    fail(ErrorCode::invalid_argument, "give --json or --csv, not both");
  if (arguments.request.until_unix() != 0 &&
      arguments.request.until_unix() <= arguments.request.since_unix()) {
    fail(ErrorCode::invalid_argument, "--until must be later than --since");
  }
  arguments.request.set_by_lease(arguments.by_lease);
  const auto reply = detail::Connection().rpc().get_usage(arguments.request);
  const auto pick = [&](std::vector<std::string> cells) {
    // The two about a lease, or the number of leases.
    cells.erase(cells.begin() + (arguments.by_lease ? 3 : 1),
                cells.begin() + (arguments.by_lease ? 4 : 3));
    return cells;
  };
  Json entries = Json::array();
  Table table(pick({"USER", "LEASE", "CODE", ">LEASES", ">CORE-SECONDS", ">IN FUNCTIONS",
                    ">POLLING", ">GiB-SECONDS", ">CALLS"}));
  Table csv(pick({"user", "lease", "code", ">leases", ">core_seconds", ">function_seconds",
                  ">polling_seconds", ">memory_gib_seconds", ">calls"}));
  Names names;
  for (const auto& row : reply.rows()) {
    const v1::Consumption& used = row.used();
    const double gib_seconds = used.memory() / kGiB;
    Json entry{{"user", names.of(row.uid())}, {"uid", row.uid()}};
    entry.update(arguments.by_lease ? Json{{"lease", row.lease()}, {"code", row.label()}}
                                    : Json{{"leases", row.leases()}});
    entry.update({{"core_seconds", used.held()},
                  {"function_seconds", used.in_functions()},
                  {"polling_seconds", used.polling()},
                  {"memory_gib_seconds", gib_seconds},
                  {"calls", used.calls()}});
    entries.push_back(std::move(entry));
    const auto fixed = [](double value) { return fmt::format("{:.3f}", value); };
    const auto cells =
        pick({names.of(row.uid()), row.lease(), row.label(), std::to_string(row.leases()),
              fixed(used.held()), fixed(used.in_functions()), fixed(used.polling()),
              fixed(gib_seconds), std::to_string(used.calls())});
    table.add(cells);
    csv.add(cells);
  }
  if (!arguments.as_csv) return print(entries, table, arguments.as_json);
  fmt::print("{}", csv.csv());
  return 0;
}

void add_usage(const CommandLine& line) {
  const auto arguments = std::make_shared<UsageArguments>();
  v1::GetUsageRequest& request = arguments->request;
  const auto moment = [](const std::string& text) {
    return std::max<std::int64_t>(parse_moment(text, unix_milliseconds() / 1000 + 1), 1);
  };
  line.option(
      "--user", "NAME", [&request](const std::string& text) { request.set_uid(parse_user(text)); },
      "Only this user's (default: yours; for an operator, everybody's)");
  line.option(
      "--since", "TIME",
      [&request, moment](const std::string& text) { request.set_since_unix(moment(text)); },
      "2026-01-31, \"2026-01-31 12:00\", today, or 7d for a week ago (default: the start)");
  line.option(
      "--until", "TIME",
      [&request, moment](const std::string& text) { request.set_until_unix(moment(text)); },
      "Likewise (default: now)");
  line.flag("--by-lease", arguments->by_lease, "A row for each lease, not for each user");
  line.flag("--json", arguments->as_json, "Print one JSON array");
  line.flag("--csv", arguments->as_csv, "Print CSV");
  line.footer("Usage is kept by the hour, and every hour that the period touches counts.");
  line.action([arguments] { return list_usage(*arguments); });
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
  add_usage(fallow.subcommand("usage", "Add up the cores, memory and calls that leases have used"));
}

}  // namespace fallow::cli
