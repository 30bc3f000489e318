#pragma once

#include "client/agent/messages.hpp"
#include "client/tools/agent/journal.hpp"

namespace fallow::agent {

/// The journal's tables of batches and their items. It keeps nothing of its own.
class BatchStore {
 public:
  using Id = std::int64_t;

  explicit BatchStore(Journal& journal) : journal_(journal) {}

  [[nodiscard]] std::map<Id, BatchStatus> all() const;
  /// Gives it a name, if it has none.
  Id add(BatchStatus& status, const BatchSpec& spec) const;
  [[nodiscard]] Assignment assignment(Id id, std::uint64_t count) const;
  [[nodiscard]] BatchSpec spec(Id id) const;
  void set_spec(Id id, const BatchSpec& spec) const;
  /// Returns the counts of done and of failed items that follow.
  [[nodiscard]] std::pair<std::uint64_t, std::uint64_t> record(Id id, const BatchStatus& status,
                                                               const Record& record) const;
  /// Stores all but its count of done items. With `retries`, the other items are left to do.
  void update(Id id, const BatchStatus& status, bool retries) const;
  [[nodiscard]] std::vector<Item> items(Id id, const ReadItems& request) const;
  void remove(Id id) const;
  /// Removes the items of batches that have been removed, a few at a time.
  void sweep() const;

 private:
  Journal& journal_;
};

}  // namespace fallow::agent
