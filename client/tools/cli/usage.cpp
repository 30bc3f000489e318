#include "client/api/connection.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/listing.hpp"
#include "common/base/datetime.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::cli {
namespace {

struct UsageArguments {
  v1::GetUsageRequest request;
  bool by_lease = false;
  bool by_account = false;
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
  if (arguments.by_lease && arguments.by_account)
    fail(ErrorCode::invalid_argument, "give --by-lease or --by-account, not both");
  arguments.request.set_by_lease(arguments.by_lease);
  arguments.request.set_by_account(arguments.by_account);
  const auto reply = detail::Connection().rpc().get_usage(arguments.request);
  const auto pick = [&](std::vector<std::string> cells) {
    // The two about a lease, or the number of leases.
    cells.erase(cells.begin() + (arguments.by_lease ? 3 : 1),
                cells.begin() + (arguments.by_lease ? 4 : 3));
    return cells;
  };
  Json entries = Json::array();
  Table table(pick({arguments.by_account ? "ACCOUNT" : "USER", "LEASE", "CODE", ">LEASES",
                    ">CORE-SECONDS", ">IN FUNCTIONS", ">POLLING", ">GiB-SECONDS", ">CALLS"}));
  Table csv(
      pick({arguments.by_account ? "account" : "user", "lease", "code", ">leases", ">core_seconds",
            ">function_seconds", ">polling_seconds", ">memory_gib_seconds", ">calls"}));
  Names names;
  for (const auto& row : reply.rows()) {
    const v1::Consumption& used = row.used();
    const double gib_seconds = used.memory() / kGiB;
    Json entry = arguments.by_account ? Json{{"account", text_or_null(row.account())}}
                                      : Json{{"user", names.of(row.uid())}, {"uid", row.uid()}};
    entry.update(arguments.by_lease ? Json{{"lease", row.lease()},
                                           {"code", row.label()},
                                           {"account", text_or_null(row.account())}}
                                    : Json{{"leases", row.leases()}});
    entry.update({{"core_seconds", used.held()},
                  {"function_seconds", used.in_functions()},
                  {"polling_seconds", used.polling()},
                  {"memory_gib_seconds", gib_seconds},
                  {"calls", used.calls()}});
    entries.push_back(std::move(entry));
    const auto fixed = [](double value) { return fmt::format("{:.3f}", value); };
    const auto cells =
        pick({arguments.by_account ? row.account() : names.of(row.uid()), row.lease(), row.label(),
              std::to_string(row.leases()), fixed(used.held()), fixed(used.in_functions()),
              fixed(used.polling()), fixed(gib_seconds), std::to_string(used.calls())});
    table.add(cells);
    csv.add(cells);
  }
  if (!arguments.as_csv) return print(entries, table, arguments.as_json);
  fmt::print("{}", csv.csv());
  return 0;
}

}  // namespace

void add_usage(const CommandLine& fallow) {
  const CommandLine line =
      fallow.subcommand("usage", "Add up the cores, memory and calls that leases have used");
  const auto arguments = std::make_shared<UsageArguments>();
  v1::GetUsageRequest& request = arguments->request;
  const auto moment = [](const std::string& text) {
    return std::max<std::int64_t>(parse_moment(text, unix_milliseconds() / 1000 + 1), 1);
  };
  line.option(
      "--user", "NAME", [&request](const std::string& text) { request.set_uid(parse_user(text)); },
      "Only this user's (default: yours; for an operator, everybody's)");
  line.option(
      "-A,--account", "NAME",
      [&request](const std::string& text) { request.set_account(check_name(text, "it")); },
      "Only this Slurm account's");
  line.option(
      "--since", "TIME",
      [&request, moment](const std::string& text) { request.set_since_unix(moment(text)); },
      "2026-01-31, \"2026-01-31 12:00\", today, or 7d for a week ago (default: the start)");
  line.option(
      "--until", "TIME",
      [&request, moment](const std::string& text) { request.set_until_unix(moment(text)); },
      "Likewise (default: now)");
  line.flag("--by-lease", arguments->by_lease, "A row for each lease, not for each user");
  line.flag("--by-account", arguments->by_account,
            "A row for each Slurm account, not for each user");
  line.flag("--json", arguments->as_json, "Print one JSON array");
  line.flag("--csv", arguments->as_csv, "Print CSV");
  line.footer("Usage is kept by the hour, and every hour that the period touches counts.");
  line.action([arguments] { return list_usage(*arguments); });
}

}  // namespace fallow::cli
