#include "manager/slurm/parse.hpp"

#include <algorithm>

#include "common/node/slurm_commands.hpp"
#include "manager/slurm/fields.hpp"
#include "manager/slurm/lists.hpp"

namespace fallow::manager::slurm {
namespace {

/// The lines that start with `key`. The others say that there are none, or go on from a comment.
std::vector<Fields> records_in(std::string_view text, const std::string& key) {
  std::vector<Fields> records;
  for (const std::string_view line : lines_in(text)) {
    if (line.starts_with(key + "=")) records.emplace_back(line);
  }
  return records;
}

std::optional<Names> allowed_by(std::string_view list) {
  return list == "ALL" ? std::nullopt : std::optional(parse_names(list));
}

std::vector<std::string> columns_of(std::string_view line, std::size_t count) {
  auto columns = split(lower(line), '|');
  if (columns.size() != count) fail(ErrorCode::protocol, "sacctmgr printed {}", quote(line));
  return columns;
}

}  // namespace

Setup parse_setup(std::string_view scontrol_show_config) {
  auto values = node::parse_slurm_config(scontrol_show_config);
  const auto lists = [&](const char* key, const char* word) {
    return parse_names(lower(values[key])).contains(word);
  };
  const auto is_set = [&](const char* key) { return !parse_names(values[key]).empty(); };
  if (!is_set("ClusterName") || !is_set("SLURM_VERSION"))
    fail(ErrorCode::protocol, "`scontrol show config` printed no ClusterName or SLURM_VERSION");
  const bool has_prolog = is_set("Prolog") || is_set("Prolog[0]");
  return {.cluster = values["ClusterName"],
          .slurm_user = number_in_brackets(values["SlurmUser"]).value_or(0),
          .has_prolog = has_prolog,
          .has_prolog_at_allocation = lists("PrologFlags", "alloc"),
          .may_skip_prologs = has_prolog && node::may_skip_prologs(values),
          .has_accounting = values["AccountingStorageType"].ends_with("slurmdbd"),
          .enforces_associations = lists("AccountingStorageEnforce", "associations"),
          .enforces_limits = lists("AccountingStorageEnforce", "limits"),
          .enforces_account_lists =
              values["SLURM_VERSION"] < "23" || lists("AccountingStorageEnforce", "associations"),
          .enforces_qos_lists =
              values["SLURM_VERSION"] < "23" || lists("AccountingStorageEnforce", "qos"),
          .has_account_trees = values["SLURM_VERSION"] >= "23"};
}

std::map<std::string, Node> parse_nodes(std::string_view text) {
  std::map<std::string, Node> nodes;
  for (const Fields& fields : records_in(text, "NodeName")) {
    // Sockets counts those of all boards.
    nodes[std::string(fields.text("NodeName"))] = {
        .state = std::string(fields.text("State")),
        .cores = unsigned{fields.number<std::uint16_t>("Sockets")} *
                 fields.number<std::uint16_t>("CoresPerSocket"),
        .threads = std::max<unsigned>(fields.number<std::uint16_t>("ThreadsPerCore"), 1),
        .memory = kMiB * fields.number<std::uint32_t>("RealMemory"),
        .system_cpus = parse_ids(fields.text_or("CPUSpecList", "")),
        .system_memory =
            fields.has("MemSpecLimit") ? kMiB * fields.number<std::uint32_t>("MemSpecLimit") : 0,
        .has_owner =
            fields.text_or("Owner", "N/A") != "N/A" || fields.text_or("MCS_label", "N/A") != "N/A",
        .partitions = parse_names(fields.text_or("Partitions", ""))};
  }
  return nodes;
}

std::map<std::string, Partition> parse_partitions(std::string_view text) {
  std::map<std::string, Partition> partitions;
  for (const Fields& fields : records_in(text, "PartitionName")) {
    const auto is_on = [&](const char* key) { return fields.text_or(key, "NO") != "NO"; };
    const auto names = [&](const char* key) { return parse_names(lower(fields.text_or(key, ""))); };
    const auto allowed = [&](const char* key) {
      return fields.text_or(key, "ALL") == "ALL" ? std::nullopt : std::optional(names(key));
    };
    partitions[std::string(fields.text("PartitionName"))] = {
        .is_open = fields.text("State") == "UP" && !is_on("ReqResv"),
        .is_exclusive = is_on("Exclusive") || is_on("ExclusiveUser") || is_on("ExclusiveTopo") ||
                        fields.text_or("OverSubscribe", "") == "EXCLUSIVE",
        .is_for_root = is_on("RootOnly"),
        .bars_root = is_on("DisableRootJobs"),
        .groups = allowed_by(fields.text("AllowGroups")),
        .accounts = allowed("AllowAccounts"),
        .qos = allowed("AllowQos"),
        .denied_accounts = names("DenyAccounts"),
        .denied_qos = names("DenyQos")};
  }
  return partitions;
}

std::vector<Reservation> parse_reservations(std::string_view text) {
  std::vector<Reservation> reservations;
  for (const Fields& fields : records_in(text, "ReservationName")) {
    reservations.push_back({std::string(fields.text("ReservationName")),
                            parse_hosts(fields.text("Nodes")),
                            fields.number<std::int64_t>("StartTime"),
                            to_number<std::int64_t>(fields.text("EndTime")).value_or(INT64_MAX)});
  }
  return reservations;
}

Accounting parse_accounting(std::string_view associations, std::string_view users) {
  Accounting accounting;
  for (const std::string_view line : lines_in(associations)) {
    const auto columns = columns_of(line, 9);
    const std::string& account = columns[0];
    const std::string& user = columns[1];
    const bool has_no_jobs_each = columns[5] == "0" || columns[6] == "0";
    const bool has_no_jobs_together = columns[7] == "0" || columns[8] == "0";
    if (!user.empty()) {
      accounting.of_users.emplace(user, Association{account, columns[2], parse_names(columns[4]),
                                                    has_no_jobs_each || has_no_jobs_together});
      continue;
    }
    accounting.parents[account] = columns[3];
    if (has_no_jobs_together) accounting.stopped_accounts.insert(account);
  }
  for (const std::string_view line : lines_in(users)) {
    const auto columns = columns_of(line, 2);
    accounting.default_accounts[columns[0]] = columns[1];
  }
  return accounting;
}

Identity parse_identity(UserId uid, std::string_view text) {
  // uid=4001(ann) gid=100(users) groups=100(users),4100(domain users)
  Identity identity{uid};
  for (const std::string& piece : split(text, ')')) {
    const std::size_t open = piece.find('(');
    if (open == std::string::npos) continue;
    if (piece.starts_with("uid=")) {
      identity.name = piece.substr(open + 1);
    } else {
      identity.groups.insert(piece.substr(open + 1));
    }
  }
  return identity;
}

}  // namespace fallow::manager::slurm
