#pragma once

#include <functional>
#include <map>
#include <memory>

#include "common/base/mapping.hpp"
#include "common/wire/frame.hpp"

namespace fallow::client {

class StateHistory;
class StateRelay;

/// What one call has saved, for its next try: a checkpoint for each of its sections. Section 0 is
/// what it saved before any restore. Whoever holds the call may use this.
class Checkpoints {
 public:
  struct Saved {
    std::shared_ptr<void> owner;
    ByteSpan bytes;
  };
  using Sections = std::map<std::uint32_t, Saved>;

  Checkpoints() = default;
  explicit Checkpoints(Sections sections) : sections_(std::move(sections)) {}

  /// Makes room for one that is about to come. Throws if there is no memory.
  void begin_saving(std::size_t size) {
    begin_saving(nullptr, {});
    if (size == 0) return;
    const auto memory = std::make_shared<Mapping>(Mapping::for_payload(size));
    begin_saving(memory, memory->bytes().first(size));
  }
  void begin_saving(std::shared_ptr<void> owner, ByteSpan room) {
    draft_ = {std::move(owner), unfilled_ = room};
  }
  ByteSpan take_room(std::size_t size) {
    wire::require(size <= unfilled_.size(), "more of a checkpoint than it has room for");
    return std::exchange(unfilled_, unfilled_.subspan(size)).first(size);
  }
  /// One that is empty removes the section's. With `can_undo`, the one before is kept too.
  void commit(wire::CheckpointPlace place, bool can_undo) {
    wire::require(unfilled_.empty(), "a checkpoint that is cut short");
    unread_ = {};
    if (can_undo) before_ = sections_;
    if (place.drops_later) sections_.erase(sections_.upper_bound(place.section), sections_.end());
    has_dropped_one_ = draft_.bytes.empty() && !sections_[place.section].bytes.empty();
    sections_[place.section] = std::exchange(draft_, {});
    ++commits_;
    if (on_commit) on_commit(sections_);
  }
  /// In place of `commit`, for what is no checkpoint.
  Saved take_draft() {
    wire::require(unfilled_.empty(), "a request that is cut short");
    return std::exchange(draft_, {});
  }

  /// Empty if there is none. `take_unread` then gives it in pieces.
  ByteView begin_reading(std::uint32_t section) {
    was_asked_ = true;
    auto found = sections_.find(section);
    if (found == sections_.end() && section == 1) found = sections_.find(0);
    unread_ = found == sections_.end() ? ByteView() : found->second.bytes;
    return unread_;
  }
  ByteView begin_reading(ByteView other) { return unread_ = other; }
  ByteView take_unread(std::size_t size) {
    wire::require(size > 0 && size <= unread_.size(), "a request past a checkpoint's end");
    return std::exchange(unread_, unread_.subspan(size)).first(size);
  }

  /// Whether the function has called restore.
  [[nodiscard]] bool was_asked() const { return was_asked_; }
  [[nodiscard]] std::uint64_t commits() const { return commits_; }
  /// Whether the last commit has removed a checkpoint.
  [[nodiscard]] bool has_dropped_one() const { return has_dropped_one_; }
  /// For a rank that is one ahead of another.
  void undo_commit() {
    unread_ = {};
    sections_ = before_;
    --commits_;
  }
  /// Takes out section 0, which in an actor's call is the actor's own. Null if it has none.
  std::shared_ptr<Checkpoints> take_unpaired() {
    unread_ = {};
    auto unpaired = sections_.extract(0);
    if (!unpaired || unpaired.mapped().bytes.empty()) return nullptr;
    auto taken = std::make_shared<Checkpoints>();
    taken->sections_.insert(std::move(unpaired));
    return taken;
  }
  /// For a call that has ended and may run again from its start. Null if it has used no state.
  [[nodiscard]] std::shared_ptr<Checkpoints> history_alone() const {
    if (!state_history) return nullptr;
    auto kept = std::make_shared<Checkpoints>();
    kept->state_history = state_history;
    return kept;
  }

  std::function<void(const Sections&)> on_commit;  ///< It runs on the channel's thread.
  std::shared_ptr<StateHistory> state_history;
  std::shared_ptr<StateRelay> state_relay;  ///< Of the running try, whose locks end with it.

 private:
  Sections sections_;
  Sections before_;
  Saved draft_{};
  ByteSpan unfilled_;
  ByteView unread_;
  std::uint64_t commits_ = 0;
  bool was_asked_ = false;
  bool has_dropped_one_ = false;
};

}  // namespace fallow::client
