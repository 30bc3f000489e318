#pragma once

#include <functional>

#include "client/call/call.hpp"
#include "common/wire/batch.hpp"

namespace fallow::client {

/// Consecutive items of a map that travel as one call. An item that is slow, fails or loses its
/// worker keeps the call, and so is treated as any call is. The items before it and after it become
/// batches of their own. It belongs to whoever holds the call.
class Batch : NonMovable {
 public:
  /// Makes the call for a part of a batch.
  using Spawn = std::function<Call&(std::unique_ptr<Batch>)>;
  using Requeue = std::function<void(Call&)>;

  /// Each item's input is `prefix`, which holds the remote spans, and then its own bytes.
  Batch(const Spawn& spawn, std::size_t first, ByteView prefix,
        std::span<const detail::BorrowedSpan> borrowed_spans);

  [[nodiscard]] bool has_prefix(ByteView prefix,
                                std::span<const detail::BorrowedSpan> borrowed_spans) const;
  [[nodiscard]] bool has_room_for(std::size_t size) const { return input_.has_room_for(size); }
  /// Returns false if there is no room.
  bool add(ByteView item) {
    if (!input_.has_room_for(item.size())) return false;
    input_.add(item);
    ++count_;
    return true;
  }

  /// The place in the map of the first item that the call stands for, and how many those are.
  [[nodiscard]] std::size_t first() const { return first_; }
  [[nodiscard]] std::size_t count() const { return count_; }
  /// Empty if the call's own outcome is that of its items.
  [[nodiscard]] ByteView results() const { return results_; }

  /// What each item's input begins with: the prefix, or if there is none, an item.
  [[nodiscard]] ByteView start_of_input() const {
    wire::RecordReader reader(input_.bytes());
    const ByteView start = reader.next();
    return start.empty() && !reader.is_at_end() ? reader.next() : start;
  }

  /// Sets the call's input to at most `most` items, and requeues the others.
  void prepare(Call& call, std::size_t most, const Requeue& requeue);
  /// The worker has these results, has begun the next item, and will begin no other.
  void narrow(Call& call, ByteView results, const Requeue& requeue);
  /// The worker has ended with these results. Returns false if the call must be sent again.
  bool finish(Call& call, ByteView results, const Requeue& requeue);

 private:
  [[nodiscard]] ByteView prefix() const { return wire::RecordReader(input_.bytes()).next(); }
  /// By their places in the input.
  [[nodiscard]] std::unique_ptr<Batch> copy_of_items(std::size_t from, std::size_t to) const;
  void requeue_from(std::size_t place, const Call& call, const Requeue& requeue);

  const Spawn& spawn_;
  std::size_t first_;
  std::size_t count_ = 0;
  std::size_t skipped_ = 0;  ///< Items at the start of the input that have ended.
  std::vector<detail::BorrowedSpan> borrowed_spans_;
  std::vector<std::byte> results_;
  alignas(16) std::array<std::byte, wire::kBatchBytes> bytes_{};
  wire::RecordWriter input_{bytes_};
};

}  // namespace fallow::client
