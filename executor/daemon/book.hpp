#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/base/units.hpp"
#include "common/base/users.hpp"

namespace fallow::executor {

/// The part of a lease that is on this node.
struct Grant {
  std::uint64_t id = 0;
  std::string lease{};
  UserId user = 0;
  std::string label{};
  unsigned workers = 0;
  std::vector<unsigned> cores{};  ///< Worker by worker.
  Bytes memory_per_worker = 0;
  Time ends{};

  [[nodiscard]] std::size_t cores_per_worker() const { return cores.size() / workers; }
};

/// Which grants hold this node's cores and memory. This, not the manager's ledger, is the truth:
/// whatever a manager offers, a core is admitted once. Not thread-safe.
class Book {
 public:
  Book(std::size_t cores, Bytes memory) : cores_(cores), idle_memory_(memory) {}

  void offer(const Grant& grant) { offered_[grant.id] = grant; }
  /// Returns whether it was on offer.
  bool lapse(std::uint64_t id) { return offered_.erase(id) > 0; }
  /// The manager that made the offers has forgotten them.
  void drop_offers() { offered_.clear(); }

  /// Takes all of an offer, or throws and takes nothing.
  const Grant& admit(std::uint64_t id);
  /// Never shortens a grant.
  void extend(std::uint64_t id, Time ends);
  void release(std::uint64_t id);

  [[nodiscard]] const std::map<std::uint64_t, Grant>& offered() const { return offered_; }
  [[nodiscard]] const std::map<std::uint64_t, Grant>& admitted() const { return admitted_; }

 private:
  std::size_t cores_;
  Bytes idle_memory_;
  std::set<unsigned> held_;
  std::map<std::uint64_t, Grant> offered_;
  std::map<std::uint64_t, Grant> admitted_;
};

}  // namespace fallow::executor
