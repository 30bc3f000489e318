#include <atomic>
#include <cstring>
#include <fallow/detail/core.hpp>

#include "client/tools/doctor/checks.hpp"
#include "client/tools/doctor/probe.h"
#include "common/base/datetime.hpp"
#include "common/base/text.hpp"
#include "common/rpc/image_messages.hpp"
#include "common/transport/devices.hpp"
#include "common/transport/registry.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::doctor {
namespace {

using ListedNode = v1::ListNodesReply::Node;

constexpr std::size_t kCallsAtOnce = 16;
constexpr Bytes kLeastSpace = 16 * kMiB;

struct Visit {
  WorkerInfo worker;
  doctor_report report{};
  std::int64_t clock_lead_ms = 0;  ///< Over ours.
};

Visit visit(const Cluster& cluster, const std::string& probe, const std::string& node,
            const std::string& sandbox) {
  const Lease lease = detail::LeaseAccess::lease(detail::LeaseAccess::client(cluster.connection),
                                                 {.code = probe,
                                                  .wait = 2s,
                                                  .polling = Polling::warm,
                                                  .start_timeout = 30s,
                                                  .call_length = 1s,
                                                  .sandbox = sandbox,
                                                  .nodes = {node}},
                                                 {.knows_of_fall_backs = true});
  const std::int64_t asked = unix_milliseconds();
  const Buffer reply = lease.function("examine", {.timeout = 10s})("");
  const std::int64_t answered = std::max(asked, unix_milliseconds());
  const std::vector<WorkerInfo> workers = lease.workers();
  if (workers.empty()) fail(ErrorCode::reclaimed, "its worker was taken back");
  Visit result{workers.front()};
  if (reply.size() != sizeof result.report) fail(ErrorCode::protocol, "the reply was wrong");
  std::memcpy(&result.report, reply.data(), reply.size());
  result.clock_lead_ms = result.report.unix_ms - std::clamp(result.report.unix_ms, asked, answered);
  return result;
}

Finding judge_transport(const WorkerInfo& worker, const ListedNode& node) {
  static const std::set<std::string> kOurs = transport::native_transports();
  for (const std::string& reason : worker.passed_over) {
    const std::string name = reason.substr(0, reason.find(": "));
    if (std::ranges::count(node.contact().transports(), name) == 0) continue;
    if (kOurs.contains(name) || std::ranges::count(node.contact().native_transports(), name) > 0 ||
        (transport::find(name).shares_memory && node.contact().host() == host_identity())) {
      return {"calls", Level::warning,
              fmt::format("a call works, but over {}, which is slower than {}", worker.transport,
                          reason),
              "Both ends need a device with a link and an IP address, the node's in its "
              "network.address. Run `fallow doctor` on the node"};
    }
  }
  return {"calls", Level::ok, "a call works, over " + worker.transport};
}

Finding judge_failure(const std::string& check, const std::string& prefix, const Error& error,
                      const std::string& remedy) {
  if (error.code() == ErrorCode::no_capacity || error.code() == ErrorCode::reclaimed)
    return {check, Level::note, prefix + "not called, as it had no core to give"};
  if (error.code() == ErrorCode::forbidden || error.code() == ErrorCode::never_fits)
    return {check, Level::note, prefix + "not called: " + error.what()};
  return finding_of(check, Level::fault, prefix + error.what(), remedy);
}

std::vector<Finding> examine(const Cluster& cluster, const std::string& probe,
                             const ListedNode& node) {
  if (!node.reason().empty()) return {{"calls", Level::note, "not called, as " + node.reason()}};
  if (node.idle_cores() == 0)
    return {{"calls", Level::note, "not called, as it had no core to give"}};
  try {
    const Visit seen = visit(cluster, probe, node.contact().name(), "");
    const Bytes limit = seen.report.locked_memory;
    std::vector<Finding> found{
        judge_transport(seen.worker, node),
        judge_clock(seen.clock_lead_ms - cluster.clock_lead_ms, "its", "the manager's"),
        judge_locked_memory(limit == UINT64_MAX ? std::nullopt : std::optional(limit),
                            !node.contact().native_transports().empty(),
                            "Give its executor LimitMEMLOCK=infinity, or start it under `ulimit -l "
                            "unlimited`")};
    if (seen.report.free_space < kLeastSpace)
      found.push_back({"folders", Level::warning, "the disk of its workers' TMPDIR is full",
                       "Make room there"});
    return found;
  } catch (const std::exception& failure) {
    return {judge_failure("calls", "", as_error(failure), "Run `fallow doctor` on the node")};
  }
}

void try_sandboxes(Findings& findings, const Cluster& cluster, const std::string& probe,
                   const ListedNode& node) {
  const image::Features features = rpc::from_wire(node.contact().features());
  const auto add = [&](Finding finding) {
    finding.nodes = {node.contact().name()};
    findings.add(std::move(finding));
  };
  for (const std::string sandbox : wire::kSandboxes) {
    if (sandbox == "process" || !features.contains("sandbox." + sandbox)) continue;
    try {
      visit(cluster, probe, node.contact().name(), sandbox);
      add({"sandboxes", Level::ok, "a call works in " + sandbox});
    } catch (const std::exception& failure) {
      add(judge_failure("sandboxes", sandbox + ": ", as_error(failure),
                        "Fix it, or leave it out of the executor's sandbox.allowed"));
    }
  }
}

}  // namespace

void check_calls(Findings& findings, const Cluster& cluster, const std::string& probe) {
  std::vector<const ListedNode*> nodes;
  for (const ListedNode& node : cluster.listing.nodes()) {
    if (!node.contact().address().empty()) nodes.push_back(&node);
  }
  std::vector<std::vector<Finding>> results(nodes.size());
  std::atomic<std::size_t> next{0};
  std::vector<std::jthread> threads(std::min(kCallsAtOnce, nodes.size()));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t i = 0; (i = next++) < nodes.size();)
        results[i] = examine(cluster, probe, *nodes[i]);
    });
  }
  threads.clear();

  const ListedNode* chosen = nullptr;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const v1::NodeContact& contact = nodes[i]->contact();
    const bool was_called = results[i].size() > 1;
    if (was_called && (chosen == nullptr || contact.host() == host_identity())) chosen = nodes[i];
    if (!rpc::from_wire(contact.features()).contains("sandbox")) {
      results[i].push_back({"sandboxes", Level::warning, "it has none, and so runs no images",
                            "Install bubblewrap there, allow it in sandbox.allowed, and reload the "
                            "executor. Its log "
                            "says why a sandbox that is installed does not work"});
    }
    for (Finding& finding : results[i]) {
      finding.nodes = {contact.name()};
      findings.add(std::move(finding));
    }
  }
  if (chosen != nullptr) return try_sandboxes(findings, cluster, probe, *chosen);
  if (!nodes.empty() && !findings.has_fault_in({"calls"})) {
    findings.add({"calls", Level::warning, "no call could be made, so none is known to work",
                  "Run this again when `fallow nodes` shows an idle core"});
  }
}

}  // namespace fallow::doctor
