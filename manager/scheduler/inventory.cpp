#include "manager/scheduler/inventory.hpp"

#include <algorithm>
#include <ranges>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::manager {
namespace {

auto kind_of(const NodeResources& resources) {
  return std::tuple(resources.lendable().cores, resources.memory(),
                    resources.slurm_plans.partitions, resources.features);
}

/// In cores, or in bytes. A core is of no use without memory.
std::uint64_t to_give(const NodeResources& resources, bool of_memory) {
  if (!resources.lends() || resources.idle_memory() == 0) return 0;
  return of_memory ? resources.idle_memory() : resources.idle_cores();
}

/// Each share comes as the most that its node can take, and is cut to an even part of `workers`.
void even_out(std::vector<Inventory::Share>& shares, unsigned workers) {
  std::multimap<unsigned, Inventory::Share*> by_room;
  for (Inventory::Share& share : shares) by_room.emplace(share.workers, &share);
  auto left = static_cast<unsigned>(shares.size());
  for (const auto& [room, share] : by_room) {
    share->workers = std::min(room, workers / left--);
    workers -= share->workers;
  }
}

/// Applies `change` to each total, with the resources's part of it.
void count(Inventory::Totals& totals, const NodeResources& resources, const auto& change) {
  change(totals.job_cores, resources.lendable().job_cores);
  if (!resources.drained.empty()) return change(totals.drained, 1);
  change(totals.cores, resources.leased_cores() + resources.idle_cores());
  change(totals.memory, resources.leased_memory() + resources.idle_memory());
  if (!resources.lends()) return;
  change(totals.idle_cores, resources.idle_cores());
  change(totals.idle_memory, resources.idle_memory());
}

}  // namespace

bool allows(const Partitions& allowed, const std::set<std::string>& of_node) {
  return !allowed || std::ranges::any_of(
                         of_node, [&](const std::string& name) { return allowed->contains(name); });
}

const std::string& CodeNeeds::why_unfit(
    const std::shared_ptr<const image::Features>& features) const {
  const auto [verdict, is_new] = verdicts_.try_emplace(points_.empty() ? nullptr : features);
  if (is_new && !points_.empty()) verdict->second = image::why_unfit(points_, *features);
  return verdict->second;
}

void Inventory::add(const std::string& node, NodeResources resources,
                    const image::Features& features) {
  const auto alike = std::ranges::find_if(
      kinds_, [&](const auto& kind) { return *std::get<3>(kind.first) == features; });
  resources.features = alike != kinds_.end() ? std::get<3>(alike->first)
                                             : std::make_shared<const image::Features>(features);
  list(node, nodes_.emplace(node, std::move(resources)).first->second);
}

void Inventory::remove(const std::string& node) {
  if (const auto entry = nodes_.extract(node)) unlist(node, entry.mapped());
}

void Inventory::list(const std::string& node, const NodeResources& resources) {
  if (to_give(resources, false) > 0) by_idle_cores_[{resources.idle_cores(), node}] = &resources;
  if (to_give(resources, true) > 0) by_idle_memory_[{resources.idle_memory(), node}] = &resources;
  ++kinds_[kind_of(resources)];
  count(totals_, resources, [](std::uint64_t& total, std::uint64_t part) { total += part; });
}

void Inventory::unlist(const std::string& node, const NodeResources& resources) {
  by_idle_cores_.erase({resources.idle_cores(), node});
  by_idle_memory_.erase({resources.idle_memory(), node});
  if (const auto kind = kinds_.find(kind_of(resources)); --kind->second == 0) kinds_.erase(kind);
  count(totals_, resources, [](std::uint64_t& total, std::uint64_t part) { total -= part; });
}

std::map<std::string, const NodeResources*> Inventory::named(
    const std::set<std::string>& names) const {
  std::map<std::string, const NodeResources*> found;
  for (const std::string& name : names) {
    if (const auto exact = nodes_.find(name); exact != nodes_.end()) found[name] = &exact->second;
    const std::string stem = name + '.';
    for (auto part = nodes_.lower_bound(stem);
         part != nodes_.end() && part->first.starts_with(stem); ++part) {
      if (host_of_node(part->first) == name) found[part->first] = &part->second;
    }
  }
  return found;
}

std::vector<Inventory::Share> Inventory::find_room(const WorkerSpec& spec, unsigned workers,
                                                   const NodeSelector& selector,
                                                   const Filter& accepts) const {
  if (workers == 0) return {};
  Index chosen;
  for (const auto& [node, resources] : named(selector.only)) {
    if (const auto amount = to_give(*resources, spec.is_memory()))
      chosen[{amount, node}] = resources;
  }
  const Index& all = spec.is_memory() ? by_idle_memory_ : by_idle_cores_;
  const Index& index = selector.only.empty() ? all : chosen;
  const bool is_spread = spec.is_spread || spec.is_memory();
  const auto room_on = [&](const Index::value_type& entry) {
    const auto& [key, resources] = entry;
    return selector.covers(key.second, *resources) && accepts(key.second, *resources)
               ? resources->room_for(spec)
               : 0;
  };
  // The tightest node that takes them all leaves the emptier ones for larger requests.
  constexpr int kMostTried = 8;
  auto tight = is_spread ? index.end() : index.lower_bound({workers * spec.cores, ""});
  for (int tried = 0; tried < kMostTried && tight != index.end(); ++tried, ++tight) {
    if (room_on(*tight) >= workers) return {{tight->first.second, workers}};
  }

  std::vector<Share> shares;
  unsigned left = workers;
  const std::uint64_t least = spec.is_memory() ? spec.memory : spec.cores;
  for (const auto& entry : index | std::views::reverse) {
    if (left == 0 || entry.first.first < least) break;
    const unsigned fitting = std::min(left, room_on(entry));
    if (fitting == 0) continue;
    shares.push_back({entry.first.second, fitting});
    left -= is_spread ? 1 : fitting;
  }
  if (is_spread) even_out(shares, workers);
  return shares;
}

Inventory::Kinds Inventory::kinds_named_by(const NodeSelector& selector) const {
  Kinds kinds = selector.only.empty() ? kinds_ : Kinds();
  for (const auto& [node, resources] :
       named(selector.only.empty() ? selector.except : selector.only)) {
    const auto kind = kind_of(*resources);
    if (selector.allows_name(node)) ++kinds[kind];
    if (selector.only.empty() && --kinds[kind] == 0) kinds.erase(kind);
  }
  return kinds;
}

std::string Inventory::why_no_name_fits(const NodeSelector& selector) const {
  const auto wanted = std::ranges::find_if(selector.only, [&](const auto& name) {
    return selector.allows_name(name) && named({name}).empty();
  });
  if (wanted == selector.only.end()) return "every node is excluded. See `fallow nodes`";
  return fmt::format("the cluster has no node {}{}. See `fallow nodes`", quote(*wanted),
                     selector.only.size() > 1 ? ", nor any other that is named" : "");
}

std::string Inventory::why_none_fits(const NodeSelector& selector) const {
  constexpr std::size_t kMostReasons = 3;
  const auto& [allowed, needs, only, except] = selector;
  const auto fits = [&](const auto& kind) {
    return allows(selector.partitions, std::get<2>(kind.first)) &&
           selector.needs.why_unfit(std::get<3>(kind.first)).empty();
  };
  const Kinds kinds = kinds_named_by(selector);
  if (nodes_.empty() || std::ranges::any_of(kinds, fits)) return "";
  if (kinds.empty()) return why_no_name_fits(selector);
  std::set<std::string> seen;
  std::vector<std::string> reasons;
  for (const auto& [node, resources] : nodes_) {
    const std::string& why = needs.why_unfit(resources.features);
    if (selector.allows_name(node) && allows(allowed, resources.slurm_plans.partitions) &&
        reasons.size() < kMostReasons && seen.insert(why).second)
      reasons.push_back(fmt::format("On {}, {}", node, why));
  }
  return reasons.empty() ? ""
                         : "no node can run the code. " + join(reasons, ". ") +
                               ". See `fallow image inspect`, and `fallow nodes --json`";
}

std::string Inventory::why_never(const WorkerSpec& spec, unsigned workers,
                                 const NodeSelector& selector) const {
  if (std::string why = why_none_fits(selector); !why.empty()) return why;
  std::uint64_t nodes = 0;
  std::uint64_t most = 0;
  unsigned most_cores = 0;
  Bytes most_memory = 0;
  for (const auto& [kind, of_kind] : kinds_named_by(selector)) {
    const auto& [cores, memory, partitions, features] = kind;
    if (!allows(selector.partitions, partitions) || !selector.needs.why_unfit(features).empty())
      continue;
    nodes += of_kind;
    most += of_kind * workers_on(cores, memory, spec);
    most_cores = std::max(most_cores, cores);
    most_memory = std::max(most_memory, memory);
  }
  if (most >= workers || nodes == 0) return "";
  if (spec.cores > most_cores) {
    return fmt::format("the largest node has {}. Ask for fewer per worker",
                       counted(most_cores, "core"));
  }
  if (spec.memory > most_memory) {
    return fmt::format("the largest node has {} of memory. Ask for less{}",
                       format_bytes(most_memory),
                       spec.is_memory() ? ", or for more parts" : " per worker");
  }
  return fmt::format("the cluster ({}{}) holds at most {}. {}", counted(nodes, "node"),
                     nodes < nodes_.size() ? " that you may use" : "", most,
                     ask_for_less(spec, workers));
}

std::string why_never(const WorkerSpec& spec, unsigned workers, const PilotCapacity& pilots) {
  const std::uint64_t each = workers_on(pilots.cores, pilots.memory, spec);
  if (each * pilots.nodes >= workers) return "";
  if (each == 0) {
    return fmt::format(
        "a pilot has {} and {}. Ask for less per worker, or start `fallow pilot` with more --cores "
        "or --memory",
        counted(pilots.cores, "core"), format_bytes(pilots.memory));
  }
  return fmt::format(
      "with {} there is room for {}. Ask for less, set min_workers, or raise --max-pilots",
      counted(pilots.nodes, "pilot"), each * pilots.nodes);
}

}  // namespace fallow::manager
