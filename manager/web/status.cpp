#include "manager/web/status.hpp"

#include <nlohmann/json.hpp>

namespace fallow::manager {
namespace {

using Json = nlohmann::json;
using Node = v1::ListNodesReply::Node;

/// Of each of the two lists. `fallow leases` has them all.
constexpr std::size_t kMostLeasesShown = 2000;
constexpr std::size_t kMostNodesNamed = 4;

const char* state_of(const Node& node) {
  if (node.contact().address().empty()) return "absent";
  if (!node.drained().empty()) return "drained";
  if (node.reason().empty()) return "lending";
  // A node that jobs have filled is as it should be.
  return node.slurm().job_cores() >= node.cores() ? "full" : "closed";
}

/// Neither a job's, nor leased, nor to be had.
unsigned withheld_cores(const Node& node) {
  const unsigned known = node.slurm().job_cores() + node.leased_cores() + node.idle_cores();
  return node.cores() - std::min(node.cores(), known);
}

Json nodes_json(const Status& status) {
  Json rows = Json::array();
  for (const Node& node : status.nodes.nodes()) {
    rows.push_back(
        {{"name", node.contact().name()},
         {"state", state_of(node)},
         {"cores",
          {node.slurm().job_cores(), node.leased_cores(), node.idle_cores(), withheld_cores(node)}},
         {"memory", node.memory()},
         {"idle_memory", node.idle_memory()},
         {"reason", node.drained().empty() ? node.reason() : node.drained()}});
  }
  return rows;
}

/// The largest leases, or those that wait for the most.
Json leases_json(const Status& status, const Viewer& viewer, unsigned LeaseSummary::* size,
                 const std::function<std::string(UserId)>& name_of) {
  std::vector<const LeaseSummary*> visible;
  std::size_t count = 0;
  std::uint64_t sum = 0;
  for (const LeaseSummary& lease : status.leases) {
    if (lease.*size == 0) continue;
    ++count;
    sum += lease.*size;
    if (viewer.may_see(lease.name.user)) visible.push_back(&lease);
  }
  std::ranges::stable_sort(visible, std::greater(), [&](const auto* it) { return it->*size; });
  visible.resize(std::min(visible.size(), kMostLeasesShown));
  Json rows = Json::array();
  for (const LeaseSummary* lease : visible) {
    Json nodes = Json::array();
    std::copy_n(lease->nodes.begin(), std::min(lease->nodes.size(), kMostNodesNamed),
                std::back_inserter(nodes));
    rows.push_back({{"id", lease->name.id},
                    {"user", name_of(lease->name.user)},
                    {"account", lease->name.account},
                    {"code", lease->name.label},
                    {"workers", lease->workers},
                    {"waiting_workers", lease->waiting_workers},
                    {"paused_workers", lease->paused_workers},
                    {"cores", lease->cores},
                    {"memory", lease->memory},
                    {"nodes", nodes},
                    {"node_count", lease->nodes.size()},
                    {"seconds_left", time_until(lease->ends) / 1s},
                    {"reason", lease->reason}});
  }
  return {{"count", count}, {"sum", sum}, {"rows", rows}};
}

Json incidents_json(const Status& status, const Viewer& viewer,
                    const std::function<std::string(UserId)>& name_of) {
  Json rows = Json::array();
  for (const auto& [kind, entries] : status.event_log.latest) {
    for (const auto& [time, node, incident] : entries) {
      const bool has_owner = !incident.lease().empty();
      if (has_owner && !viewer.may_see(incident.uid())) continue;
      rows.push_back({{"time", time / 1000},
                      {"kind", kind},
                      {"count", incident.count()},
                      {"node", node},
                      {"lease", incident.lease()},
                      {"user", has_owner ? name_of(incident.uid()) : ""},
                      {"detail", incident.detail()}});
    }
  }
  return rows;
}

Json period_json(const Harvest::Period& period) {
  return {{"start", period.start},
          {"held", period.held / 3600},
          {"in_functions", period.in_functions / 3600},
          {"reclaims", period.incident_counts.reclaims},
          {"failures", period.incident_counts.failures}};
}

Json warnings_json(const Status& status, const Viewer& viewer) {
  Json warnings = Json::array();
  if (!status.hold.empty()) warnings.push_back("Nothing is being granted: " + status.hold);
  if (!viewer.is_operator) return warnings;
  if (!status.usage.problem.empty())
    warnings.push_back("Usage is not being recorded: " + status.usage.problem);
  if (status.is_config_stale)
    warnings.push_back("Not all of the config file is in effect. The manager's log says why");
  return warnings;
}

}  // namespace

std::string status_json(const Status& status, const Viewer& viewer,
                        const std::function<std::string(UserId)>& name_of) {
  Json hours = Json::array();
  for (const Harvest::Period& hour : status.usage.harvest->hours)
    hours.push_back(period_json(hour));
  return Json{{"release", FALLOW_VERSION},
              {"now", status.nodes.now_unix_ms() / 1000},
              {"user", viewer.user ? name_of(*viewer.user) : ""},
              {"is_operator", viewer.is_operator},
              {"warnings", warnings_json(status, viewer)},
              {"nodes", nodes_json(status)},
              {"leases", leases_json(status, viewer, &LeaseSummary::cores, name_of)},
              {"queue", leases_json(status, viewer, &LeaseSummary::waiting_workers, name_of)},
              {"paused", leases_json(status, viewer, &LeaseSummary::paused_workers, name_of)},
              {"hours", hours},
              {"ever", period_json(status.usage.harvest->ever)},
              {"incidents", incidents_json(status, viewer, name_of)}}
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string status_metrics(const Status& status) {
  using Series = std::map<std::string, double>;
  Series nodes{{"lending", 0}, {"full", 0}, {"closed", 0}, {"drained", 0}, {"absent", 0}};
  Series cores{{"slurm", 0}, {"leased", 0}, {"idle", 0}, {"withheld", 0}};
  Series memory{{"slurm", 0}, {"leased", 0}, {"idle", 0}};
  for (const Node& node : status.nodes.nodes()) {
    ++nodes[state_of(node)];
    cores["slurm"] += node.slurm().job_cores();
    cores["leased"] += node.leased_cores();
    cores["idle"] += node.idle_cores();
    cores["withheld"] += withheld_cores(node);
    memory["slurm"] += static_cast<double>(node.slurm().job_memory());
    memory["idle"] += static_cast<double>(node.idle_memory());
  }
  Series leases{{"running", 0}, {"waiting", 0}};
  double waiting_workers = 0;
  Series paused_workers{{"job", 0}, {"share", 0}};
  for (const LeaseSummary& lease : status.leases) {
    ++leases[lease.workers > 0 ? "running" : "waiting"];
    waiting_workers += lease.waiting_workers;
    paused_workers["job"] += lease.paused_workers - lease.paused_for_share;
    paused_workers["share"] += lease.paused_for_share;
    memory["leased"] += static_cast<double>(lease.memory);
  }
  const Harvest::Period& ever = status.usage.harvest->ever;

  http::Metrics metrics("fallow_manager_");
  metrics.add("granting", "0 while an operator or Slurm's silence stops all grants.",
              status.hold.empty() ? 1 : 0);
  metrics.add("recording", "0 while usage cannot be stored.", status.usage.problem.empty() ? 1 : 0);
  metrics.add("config_stale", "Whether the last reload left anything undone.",
              status.is_config_stale ? 1 : 0);
  metrics.add("nodes", "Nodes. An absent one is Slurm's, and has no executor.", "state", nodes);
  metrics.add("cores", "Cores, by who has them.", "state", cores);
  metrics.add("memory_bytes", "Memory, by who has it.", "state", memory);
  metrics.add("leases", "Leases. A waiting one has no worker.", "state", leases);
  metrics.add("waiting_workers", "Workers asked for, and not granted.", waiting_workers);
  metrics.add("paused_workers", "Workers whose cores went to a job, or to another user's share.",
              "reason", paused_workers);
  metrics.add("grants_total", "Grants offered.", status.event_log.grants);
  metrics.add("wait_seconds", "From a request to its first grant.", status.event_log.waits);
  metrics.add("incidents_total", "Reclaims and failures.", "kind", status.event_log.incidents);
  metrics.add("leased_core_seconds_total", "Core time held by leases.", ever.held);
  metrics.add("function_core_seconds_total", "Core time in functions.", ever.in_functions);
  metrics.add("calls_total", "Calls started.", static_cast<double>(ever.calls));
  return metrics.text();
}

}  // namespace fallow::manager
