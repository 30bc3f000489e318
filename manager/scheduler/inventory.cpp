#include "manager/scheduler/inventory.hpp"

#include <algorithm>
#include <ranges>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::manager {
namespace {

auto kind_of(const Stock& stock) {
  return std::tuple(stock.supply().cores, stock.memory(), stock.standing.partitions,
                    stock.features);
}

/// In cores, or in bytes. A core is of no use without memory.
std::uint64_t to_give(const Stock& stock, bool of_memory) {
  if (!stock.lends() || stock.idle_memory() == 0) return 0;
  return of_memory ? stock.idle_memory() : stock.idle_cores();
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

/// Applies `change` to each total, with the stock's part of it.
void count(Inventory::Totals& totals, const Stock& stock, const auto& change) {
  change(totals.job_cores, stock.supply().job_cores);
  if (!stock.drained.empty()) return change(totals.drained, 1);
  change(totals.cores, stock.leased_cores() + stock.idle_cores());
  change(totals.memory, stock.leased_memory() + stock.idle_memory());
  if (!stock.lends()) return;
  change(totals.idle_cores, stock.idle_cores());
  change(totals.idle_memory, stock.idle_memory());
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

void Inventory::add(const std::string& node, Stock stock, const image::Features& features) {
  const auto alike = std::ranges::find_if(
      kinds_, [&](const auto& kind) { return *std::get<3>(kind.first) == features; });
  stock.features = alike != kinds_.end() ? std::get<3>(alike->first)
                                         : std::make_shared<const image::Features>(features);
  list(node, stocks_.emplace(node, std::move(stock)).first->second);
}

void Inventory::remove(const std::string& node) {
  if (const auto entry = stocks_.extract(node)) unlist(node, entry.mapped());
}

void Inventory::list(const std::string& node, const Stock& stock) {
  if (to_give(stock, false) > 0) by_idle_cores_[{stock.idle_cores(), node}] = &stock;
  if (to_give(stock, true) > 0) by_idle_memory_[{stock.idle_memory(), node}] = &stock;
  ++kinds_[kind_of(stock)];
  count(totals_, stock, [](std::uint64_t& total, std::uint64_t part) { total += part; });
}

void Inventory::unlist(const std::string& node, const Stock& stock) {
  by_idle_cores_.erase({stock.idle_cores(), node});
  by_idle_memory_.erase({stock.idle_memory(), node});
  if (const auto kind = kinds_.find(kind_of(stock)); --kind->second == 0) kinds_.erase(kind);
  count(totals_, stock, [](std::uint64_t& total, std::uint64_t part) { total -= part; });
}

std::map<std::string, const Stock*> Inventory::named(const std::set<std::string>& names) const {
  std::map<std::string, const Stock*> found;
  for (const std::string& name : names) {
    if (const auto exact = stocks_.find(name); exact != stocks_.end()) found[name] = &exact->second;
    const std::string stem = name + '.';
    for (auto part = stocks_.lower_bound(stem);
         part != stocks_.end() && part->first.starts_with(stem); ++part) {
      if (host_of_node(part->first) == name) found[part->first] = &part->second;
    }
  }
  return found;
}

std::vector<Inventory::Share> Inventory::find_room(const Shape& shape, unsigned workers,
                                                   const Reach& reach,
                                                   const Filter& accepts) const {
  if (workers == 0) return {};
  Index chosen;
  for (const auto& [node, stock] : named(reach.only)) {
    if (const auto amount = to_give(*stock, shape.is_memory())) chosen[{amount, node}] = stock;
  }
  const Index& all = shape.is_memory() ? by_idle_memory_ : by_idle_cores_;
  const Index& index = reach.only.empty() ? all : chosen;
  const bool is_spread = shape.is_spread || shape.is_memory();
  const auto room_on = [&](const Index::value_type& entry) {
    const auto& [key, stock] = entry;
    return reach.covers(key.second, *stock) && accepts(key.second, *stock) ? stock->room_for(shape)
                                                                           : 0;
  };
  // The tightest node that takes them all leaves the emptier ones for larger requests.
  constexpr int kMostTried = 8;
  auto tight = is_spread ? index.end() : index.lower_bound({workers * shape.cores, ""});
  for (int tried = 0; tried < kMostTried && tight != index.end(); ++tried, ++tight) {
    if (room_on(*tight) >= workers) return {{tight->first.second, workers}};
  }

  std::vector<Share> shares;
  unsigned left = workers;
  const std::uint64_t least = shape.is_memory() ? shape.memory : shape.cores;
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

Inventory::Kinds Inventory::kinds_named_by(const Reach& reach) const {
  Kinds kinds = reach.only.empty() ? kinds_ : Kinds();
  for (const auto& [node, stock] : named(reach.only.empty() ? reach.except : reach.only)) {
    const auto kind = kind_of(*stock);
    if (reach.allows_name(node)) ++kinds[kind];
    if (reach.only.empty() && --kinds[kind] == 0) kinds.erase(kind);
  }
  return kinds;
}

std::string Inventory::why_no_name_fits(const Reach& reach) const {
  const auto wanted = std::ranges::find_if(reach.only, [&](const auto& name) {
    return reach.allows_name(name) && named({name}).empty();
  });
  if (wanted == reach.only.end()) return "every node is excluded. See `fallow nodes`";
  return fmt::format("the cluster has no node {}{}. See `fallow nodes`", quote(*wanted),
                     reach.only.size() > 1 ? ", nor any other that is named" : "");
}

std::string Inventory::why_none_fits(const Reach& reach) const {
  constexpr std::size_t kMostReasons = 3;
  const auto& [allowed, needs, only, except] = reach;
  const auto fits = [&](const auto& kind) {
    return allows(reach.partitions, std::get<2>(kind.first)) &&
           reach.needs.why_unfit(std::get<3>(kind.first)).empty();
  };
  const Kinds kinds = kinds_named_by(reach);
  if (stocks_.empty() || std::ranges::any_of(kinds, fits)) return "";
  if (kinds.empty()) return why_no_name_fits(reach);
  std::set<std::string> seen;
  std::vector<std::string> reasons;
  for (const auto& [node, stock] : stocks_) {
    const std::string& why = needs.why_unfit(stock.features);
    if (reach.allows_name(node) && allows(allowed, stock.standing.partitions) &&
        reasons.size() < kMostReasons && seen.insert(why).second)
      reasons.push_back(fmt::format("On {}, {}", node, why));
  }
  return reasons.empty() ? ""
                         : "no node can run the code. " + join(reasons, ". ") +
                               ". See `fallow image inspect`, and `fallow nodes --json`";
}

std::string Inventory::why_never(const Shape& shape, unsigned workers, const Reach& reach) const {
  if (std::string why = why_none_fits(reach); !why.empty()) return why;
  std::uint64_t nodes = 0;
  std::uint64_t most = 0;
  unsigned most_cores = 0;
  Bytes most_memory = 0;
  for (const auto& [kind, of_kind] : kinds_named_by(reach)) {
    const auto& [cores, memory, partitions, features] = kind;
    if (!allows(reach.partitions, partitions) || !reach.needs.why_unfit(features).empty()) continue;
    nodes += of_kind;
    most += of_kind * workers_on(cores, memory, shape);
    most_cores = std::max(most_cores, cores);
    most_memory = std::max(most_memory, memory);
  }
  if (most >= workers || nodes == 0) return "";
  if (shape.cores > most_cores) {
    return fmt::format("the largest node has {}. Ask for fewer per worker",
                       counted(most_cores, "core"));
  }
  if (shape.memory > most_memory) {
    return fmt::format("the largest node has {} of memory. Ask for less{}",
                       format_bytes(most_memory),
                       shape.is_memory() ? ", or for more parts" : " per worker");
  }
  return fmt::format("the cluster ({}{}) holds at most {}. Ask for less", counted(nodes, "node"),
                     nodes < stocks_.size() ? " that you may use" : "", most);
}

std::string why_never(const Shape& shape, unsigned workers, const Prospect& pilots) {
  const std::uint64_t each = workers_on(pilots.cores, pilots.memory, shape);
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
