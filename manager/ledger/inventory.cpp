#include "manager/ledger/inventory.hpp"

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
  if (stock.lends() && stock.idle_cores() > 0 && stock.idle_memory() > 0)
    by_idle_cores_[{stock.idle_cores(), node}] = &stock;
  ++kinds_[kind_of(stock)];
  count(totals_, stock, [](std::uint64_t& total, std::uint64_t part) { total += part; });
}

void Inventory::unlist(const std::string& node, const Stock& stock) {
  by_idle_cores_.erase({stock.idle_cores(), node});
  if (const auto kind = kinds_.find(kind_of(stock)); --kind->second == 0) kinds_.erase(kind);
  count(totals_, stock, [](std::uint64_t& total, std::uint64_t part) { total -= part; });
}

std::vector<Inventory::Share> Inventory::find_room(const Shape& shape, unsigned workers,
                                                   const Filter& accepts) const {
  if (workers == 0) return {};
  // The tightest node that takes them all leaves the emptier ones for larger requests.
  constexpr int kMostTried = 8;
  auto tight = by_idle_cores_.lower_bound({workers * shape.cores, ""});
  for (int tried = 0; tried < kMostTried && tight != by_idle_cores_.end(); ++tried, ++tight) {
    const std::string& node = tight->first.second;
    if (tight->second->room_for(shape) >= workers && accepts(node, *tight->second))
      return {{node, workers}};
  }

  std::vector<Share> shares;
  for (const auto& [key, stock] : by_idle_cores_ | std::views::reverse) {
    if (workers == 0 || key.first < shape.cores) break;
    const unsigned fitting =
        accepts(key.second, *stock) ? std::min(workers, stock->room_for(shape)) : 0;
    if (fitting > 0) shares.push_back({key.second, fitting});
    workers -= fitting;
  }
  return shares;
}

std::string Inventory::why_none_fits(const Partitions& allowed, const CodeNeeds& needs) const {
  constexpr std::size_t kMostReasons = 3;
  const auto fits = [&](const auto& kind) {
    return allows(allowed, std::get<2>(kind.first)) &&
           needs.why_unfit(std::get<3>(kind.first)).empty();
  };
  if (std::ranges::any_of(kinds_, fits)) return "";
  std::set<std::string> seen;
  std::vector<std::string> reasons;
  for (const auto& [node, stock] : stocks_) {
    const std::string& why = needs.why_unfit(stock.features);
    if (allows(allowed, stock.standing.partitions) && reasons.size() < kMostReasons &&
        seen.insert(why).second)
      reasons.push_back(fmt::format("On {}, {}", node, why));
  }
  return reasons.empty() ? ""
                         : "no node can run the code. " + join(reasons, ". ") +
                               ". See `fallow image inspect`, and `fallow nodes --json`";
}

std::string Inventory::why_never(const Shape& shape, unsigned workers, const Partitions& allowed,
                                 const CodeNeeds& needs) const {
  if (std::string why = why_none_fits(allowed, needs); !why.empty()) return why;
  std::uint64_t nodes = 0;
  std::uint64_t most = 0;
  unsigned most_cores = 0;
  Bytes most_memory = 0;
  for (const auto& [kind, of_kind] : kinds_) {
    const auto& [cores, memory, partitions, features] = kind;
    if (!allows(allowed, partitions) || !needs.why_unfit(features).empty()) continue;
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
    return fmt::format("the largest node has {} of memory. Ask for less per worker",
                       format_bytes(most_memory));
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
