#include "manager/ledger/inventory.hpp"

#include <ranges>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::manager {
namespace {

Bytes memory_on(unsigned cores, Bytes memory, const Shape& shape) {
  return shape.memory != 0 ? shape.memory
                           : std::max<Bytes>(memory / cores * std::min(shape.cores, cores), 1);
}

unsigned fit(unsigned cores, Bytes memory, unsigned cores_each, Bytes memory_each) {
  return static_cast<unsigned>(std::min<Bytes>(cores / cores_each, memory / memory_each));
}

}  // namespace

Stock::Stock(std::vector<unsigned> domains, Bytes memory)
    : domains_(std::move(domains)), idle_cores_(cores()), memory_(memory), idle_memory_(memory) {
  for (unsigned core = 0; core < cores(); ++core) idle_[domains_[core]].insert(core);
}

Bytes Stock::memory_for(const Shape& shape) const { return memory_on(cores(), memory_, shape); }

unsigned Stock::room_for(const Shape& shape) const {
  return fit(idle_cores_, idle_memory_, shape.cores, memory_for(shape));
}

std::vector<unsigned> Stock::take(const Shape& shape, unsigned workers) {
  std::vector<unsigned> taken;
  while (taken.size() < std::size_t{workers} * shape.cores) {
    const std::size_t missing = shape.cores - taken.size() % shape.cores;
    // The fullest NUMA node that holds the rest of this worker, or else the emptiest.
    const auto rank = [missing](const auto& domain) {
      const auto size = static_cast<std::ptrdiff_t>(domain.second.size());
      return domain.second.size() >= missing ? std::pair(0, size) : std::pair(1, -size);
    };
    auto& cores = std::ranges::min_element(idle_, {}, rank)->second;
    for (std::size_t i = 0; i < missing && !cores.empty(); ++i) {
      taken.push_back(cores.extract(cores.begin()).value());
    }
  }
  idle_cores_ -= workers * shape.cores;
  idle_memory_ -= workers * memory_for(shape);
  return taken;
}

void Stock::take(const std::vector<unsigned>& cores, Bytes memory) {
  const std::set<unsigned> distinct(cores.begin(), cores.end());
  const auto is_idle = [this](unsigned core) {
    return core < domains_.size() && idle_[domains_[core]].contains(core);
  };
  if (distinct.size() != cores.size() || !std::ranges::all_of(cores, is_idle) ||
      memory > idle_memory_) {
    fail(ErrorCode::protocol, "the node claims to have lent cores or memory that it does not have");
  }
  for (const unsigned core : cores) idle_[domains_[core]].erase(core);
  idle_cores_ -= static_cast<unsigned>(cores.size());
  idle_memory_ -= memory;
}

void Stock::give_back(const std::vector<unsigned>& cores, Bytes memory) {
  for (const unsigned core : cores) idle_[domains_[core]].insert(core);
  idle_cores_ += static_cast<unsigned>(cores.size());
  idle_memory_ += memory;
}

void Inventory::add(const std::string& node, Stock stock) {
  list(node, stocks_.emplace(node, std::move(stock)).first->second);
}

void Inventory::remove(const std::string& node) {
  if (const auto entry = stocks_.extract(node)) unlist(node, entry.mapped());
}

void Inventory::list(const std::string& node, const Stock& stock) {
  ++kinds_[{stock.cores(), stock.memory()}];
  if (!stock.drained.empty()) {
    ++totals_.drained;
    return;
  }
  if (stock.idle_cores() > 0 && stock.idle_memory() > 0) {
    by_idle_cores_[{stock.idle_cores(), node}] = &stock;
  }
  totals_.cores += stock.cores();
  totals_.idle_cores += stock.idle_cores();
  totals_.memory += stock.memory();
  totals_.idle_memory += stock.idle_memory();
}

void Inventory::unlist(const std::string& node, const Stock& stock) {
  by_idle_cores_.erase({stock.idle_cores(), node});
  const std::pair kind(stock.cores(), stock.memory());
  if (--kinds_[kind] == 0) kinds_.erase(kind);
  if (!stock.drained.empty()) {
    --totals_.drained;
    return;
  }
  totals_.cores -= stock.cores();
  totals_.idle_cores -= stock.idle_cores();
  totals_.memory -= stock.memory();
  totals_.idle_memory -= stock.idle_memory();
}

std::vector<Inventory::Share> Inventory::find_room(const Shape& shape, unsigned workers,
                                                   const std::set<std::string>& except) const {
  // The tightest node that takes them all leaves the emptier ones for larger requests.
  constexpr int kMostTried = 8;
  auto tight = by_idle_cores_.lower_bound({workers * shape.cores, ""});
  for (int tried = 0; tried < kMostTried && tight != by_idle_cores_.end(); ++tried, ++tight) {
    const std::string& node = tight->first.second;
    if (tight->second->room_for(shape) >= workers && !except.contains(node))
      return {{node, workers}};
  }

  std::vector<Share> shares;
  for (const auto& [key, stock] : by_idle_cores_ | std::views::reverse) {
    if (workers == 0 || key.first < shape.cores) break;
    const unsigned count =
        except.contains(key.second) ? 0 : std::min(workers, stock->room_for(shape));
    if (count > 0) shares.push_back({key.second, count});
    workers -= count;
  }
  return shares;
}

std::string Inventory::why_never(const Shape& shape, unsigned workers) const {
  std::uint64_t most = 0;
  unsigned most_cores = 0;
  Bytes most_memory = 0;
  for (const auto& [kind, count] : kinds_) {
    const auto [cores, memory] = kind;
    most += count * fit(cores, memory, shape.cores, memory_on(cores, memory, shape));
    most_cores = std::max(most_cores, cores);
    most_memory = std::max(most_memory, memory);
  }
  if (most >= workers) return "";
  if (shape.cores > most_cores) {
    return fmt::format("the largest node has {}. Ask for fewer per worker",
                       counted(most_cores, "core"));
  }
  if (shape.memory > most_memory) {
    return fmt::format("the largest node has {} of memory. Ask for less per worker",
                       format_bytes(most_memory));
  }
  return fmt::format("the cluster ({}) holds at most {}. Ask for less",
                     counted(stocks_.size(), "node"), most);
}

std::string describe(const Shape& shape, unsigned workers) {
  return fmt::format("{} of {}{}", counted(workers, "worker"), counted(shape.cores, "core"),
                     shape.memory == 0 ? "" : " and " + format_bytes(shape.memory));
}

}  // namespace fallow::manager
