#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/base/units.hpp"

namespace fallow::manager {

/// What one worker needs.
struct Shape {
  unsigned cores = 1;
  Bytes memory = 0;  ///< 0 means the cores' share of the node's memory.
};

/// One node's cores and memory.
class Stock {
 public:
  /// `domains` gives each core's NUMA node; a core's id is its position there.
  Stock(std::vector<unsigned> domains, Bytes memory);

  [[nodiscard]] unsigned cores() const { return static_cast<unsigned>(domains_.size()); }
  [[nodiscard]] unsigned idle_cores() const { return idle_cores_; }
  [[nodiscard]] unsigned domain_count() const { return static_cast<unsigned>(idle_.size()); }
  [[nodiscard]] Bytes memory() const { return memory_; }
  [[nodiscard]] Bytes idle_memory() const { return idle_memory_; }

  [[nodiscard]] Bytes memory_for(const Shape& shape) const;
  [[nodiscard]] unsigned room_for(const Shape& shape) const;

  /// Chooses cores for `workers`, each within one NUMA node where it can, and takes them.
  std::vector<unsigned> take(const Shape& shape, unsigned workers);
  /// Takes these very cores. Throws, and takes nothing, unless all are idle.
  void take(const std::vector<unsigned>& cores, Bytes memory);
  void give_back(const std::vector<unsigned>& cores, Bytes memory);

  /// Why nothing more of it is granted; empty while it lends.
  std::string drained;

 private:
  std::vector<unsigned> domains_;
  std::map<unsigned, std::set<unsigned>> idle_;  ///< By NUMA node.
  unsigned idle_cores_;
  Bytes memory_;
  Bytes idle_memory_;
};

/// Every node's stock, indexed so that finding room scans no list of nodes.
class Inventory {
 public:
  /// Of the nodes that lend.
  struct Totals {
    std::uint64_t cores = 0;
    std::uint64_t idle_cores = 0;
    Bytes memory = 0;
    Bytes idle_memory = 0;
    std::uint64_t drained = 0;  ///< How many do not.
  };
  struct Share {
    std::string node;
    unsigned workers = 0;
  };

  void add(const std::string& node, Stock stock);
  void remove(const std::string& node);
  /// The only way to alter a stock, so that the index stays true. `alter` must not throw.
  template <class Alter>
  void change(const std::string& node, const Alter& alter) {
    Stock& stock = stocks_.at(node);
    unlist(node, stock);
    alter(stock);
    list(node, stock);
  }

  [[nodiscard]] const std::map<std::string, Stock>& stocks() const { return stocks_; }
  [[nodiscard]] const Totals& totals() const { return totals_; }

  /// Room for as many of `workers` as fit now, on few nodes.
  [[nodiscard]] std::vector<Share> find_room(const Shape& shape, unsigned workers,
                                             const std::set<std::string>& except = {}) const;
  /// Why `workers` would not fit even an idle cluster; empty if they would.
  [[nodiscard]] std::string why_never(const Shape& shape, unsigned workers) const;

 private:
  void list(const std::string& node, const Stock& stock);
  void unlist(const std::string& node, const Stock& stock);

  std::map<std::string, Stock> stocks_;
  /// The nodes that have both a core and memory to give.
  std::map<std::pair<unsigned, std::string>, const Stock*> by_idle_cores_;
  /// How many nodes there are with each number of cores and amount of memory.
  std::map<std::pair<unsigned, Bytes>, std::uint64_t> kinds_;
  Totals totals_;
};

/// "4 workers of 2 cores and 1 GiB".
std::string describe(const Shape& shape, unsigned workers);

}  // namespace fallow::manager
