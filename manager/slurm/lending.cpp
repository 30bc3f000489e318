#include "manager/slurm/lending.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager::slurm {
namespace {

/// In seconds. With NoHold, Slurm does not say whether a job is still in its prologs.
constexpr std::int64_t kPrologsBeginWithin = 4;

/// Whatever a later release adds lends nothing.
bool is_in_service(const std::string& state) {
  constexpr std::array kHarmless{"IDLE",  "MIXED",   "ALLOCATED",    "COMPLETING",    "PLANNED",
                                 "CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE"};
  return std::ranges::all_of(split(state, '+'), [&](const std::string& word) {
    return std::ranges::count(kHarmless, word) > 0;
  });
}

/// Slurm numbers CPUs core by core, and a job that has one thread of a core has all of it.
std::set<unsigned> cores_with(const std::set<unsigned>& cpus, const Node& node) {
  std::set<unsigned> cores;
  for (const unsigned cpu : cpus) cores.insert(cpu / node.threads);
  return cores;
}

NodeFacts facts_of(const Node& node, const Snapshot& snapshot, const Rules& rules) {
  NodeFacts facts{{.cores = node.cores,
                   .system_cores = cores_with(node.system_cpus, node),
                   .memory = node.memory -
                             std::min(node.memory, node.system_memory +
                                                       std::min(node.memory, rules.reserve_memory)),
                   .reserve_cores = rules.reserve_cores,
                   .only_when_idle = rules.only_idle_nodes,
                   .one_user = rules.one_user_per_node,
                   .threads = node.threads,
                   .needs_plugin = !snapshot.setup.has_prolog && !rules.observe_only}};
  facts.view.only_idle_domains = rules.only_idle_numa_nodes;
  std::string& closed = facts.view.closed;
  if (facts.view.memory == 0)
    closed = fmt::format("slurm.reserve_memory leaves nothing of its RealMemory, {}",
                         format_bytes(node.memory));
  for (const std::string& name : node.partitions) {
    const auto partition = snapshot.partitions.find(name);
    if (rules.lends(name) && partition != snapshot.partitions.end() && partition->second.is_open)
      facts.partitions.insert(name);
  }
  if (facts.partitions.empty())
    closed = "it is in no partition that is up, and that the site lends" +
             (rules.partitions.empty()
                  ? ""
                  : " (" + join({rules.partitions.begin(), rules.partitions.end()}, ", ") + ")");
  for (const std::string& name : node.partitions) {
    if (!rules.except_partitions.contains(name)) continue;
    facts.partitions.clear();
    closed = fmt::format("it is in {}, which the site does not lend", name);
  }
  if (!is_in_service(node.state)) closed = "Slurm has it as " + node.state;
  return facts;
}

bool has_word(const std::string& text, const std::string& word) {
  const auto is_letter = [&](std::size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  for (auto at = text.find(word); !word.empty() && at != std::string::npos;
       at = text.find(word, at + 1)) {
    if (!is_letter(at - 1) && !is_letter(at + word.size())) return true;
  }
  return false;
}

void plan(NodeFacts& facts, std::int64_t start) {
  if (start != 0 && (facts.planned == 0 || start < facts.planned)) facts.planned = start;
}

/// Visits those of `names` that `nodes` has.
void each_of(std::map<std::string, NodeFacts>& nodes, const std::vector<std::string>& names,
             const auto& visit) {
  for (const std::string& name : names) {
    if (const auto found = nodes.find(name); found != nodes.end()) visit(name, found->second);
  }
}

}  // namespace

std::string why_unfit(const Snapshot& snapshot, const Rules& rules) {
  // A misspelt exception would lend the very nodes that it is to protect.
  for (const std::string& name : rules.except_partitions) {
    if (!snapshot.partitions.contains(name))
      return fmt::format(
          "slurm.except_partitions has {}, and Slurm has no such partition. Fix the manager's "
          "config",
          quote(name));
  }
  for (const std::string& name : rules.except_nodes) {
    if (!snapshot.nodes.contains(name))
      return fmt::format(
          "slurm.except_nodes has {}, and Slurm has no such node. Fix the manager's config",
          quote(name));
  }
  return "";
}

node::JobShare share_of(const Job& job, const std::string& node, const Snapshot& snapshot,
                        const Rules& rules) {
  const Node& machine = snapshot.nodes.at(node);
  node::JobShare share{.job = job.id, .user = job.user};
  if (job.state == Job::State::completing) share.phase = node::JobShare::Phase::completing;
  if (const auto part = job.parts.find(node); part != job.parts.end()) {
    share.cores = cores_with(part->second.cpus, machine);
    if (part->second.may_have_more && !share.cores.empty()) {
      for (unsigned core = *share.cores.rbegin();
           core < std::min<unsigned>(machine.cores, limits::kCoresPerNode); ++core)
        share.cores.insert(core);
    }
    share.memory = part->second.memory;
    // Where Slurm does not allocate memory, a job is taken to use its cores' share.
    if (share.memory == 0)
      share.memory = machine.memory / std::max(machine.cores, 1U) * share.cores.size();
  }

  const auto partition = snapshot.partitions.find(job.partition);
  if (share.cores.empty() && job.state != Job::State::completing) {
    share.closes = fmt::format("Slurm does not say which cores job {} has", job.id);
  } else if (job.is_exclusive || machine.has_owner ||
             (partition != snapshot.partitions.end() && partition->second.is_exclusive)) {
    share.closes = fmt::format("job {} has it exclusively", job.id);
  } else if (has_word(lower(job.comment), lower(rules.opt_out))) {
    share.closes = fmt::format("job {} has opted out", job.id);
  }
  return share;
}

std::map<std::string, NodeFacts> cluster_state(const Snapshot& snapshot, const Rules& rules,
                                               std::int64_t now, std::int64_t horizon) {
  std::map<std::string, NodeFacts> nodes;
  for (const auto& [name, node] : snapshot.nodes) nodes[name] = facts_of(node, snapshot, rules);
  each_of(nodes, {rules.except_nodes.begin(), rules.except_nodes.end()},
          [](const std::string& /*name*/, NodeFacts& facts) {
            facts.partitions.clear();
            facts.view.closed = "it is in slurm.except_nodes";
          });
  for (const Reservation& reservation : snapshot.reservations) {
    if (reservation.end <= now) continue;
    each_of(nodes, reservation.nodes, [&](const std::string& /*name*/, NodeFacts& facts) {
      if (reservation.start > horizon) return plan(facts, reservation.start);
      facts.view.closed = "it is in the reservation " + reservation.name;
    });
  }
  // Without Alloc, a job may have a node for long before its prolog runs there.
  const bool checks_prologs = snapshot.setup.has_prolog_at_allocation && !rules.observe_only;
  for (const Job& job : snapshot.jobs) {
    each_of(nodes, job.nodes, [&](const std::string& name, NodeFacts& facts) {
      if (job.state == Job::State::pending) return plan(facts, job.start);
      node::JobShare& share = facts.view.jobs.emplace_back(share_of(job, name, snapshot, rules));
      if (checks_prologs && job.state == Job::State::running &&
          job.start + kPrologsBeginWithin < now)
        share.phase = node::JobShare::Phase::running;
    });
  }
  return nodes;
}

}  // namespace fallow::manager::slurm
