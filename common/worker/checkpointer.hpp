#pragma once

#include <fallow/function.h>

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/fork_guard.hpp"
#include "common/base/handle.hpp"
#include "common/base/mapping.hpp"
#include "common/wire/frame.hpp"
#include "common/wire/page.hpp"
#include "common/worker/state_user.hpp"

namespace fallow::worker {

/// How a running call reaches the checkpoints that its client keeps.
class CheckpointChannel {
 public:
  CheckpointChannel() = default;
  CheckpointChannel(const CheckpointChannel&) = delete;
  CheckpointChannel& operator=(const CheckpointChannel&) = delete;

  /// Gives its size, or 0 if there is none. Reads then start at its first byte.
  virtual std::size_t find_checkpoint(std::uint32_t section) = 0;
  virtual void read_checkpoint(ByteSpan into) = 0;
  /// Gives the time for which the lease's workers last, or nothing if the client has no room.
  virtual std::optional<Duration> save_checkpoint(wire::CheckpointPlace place,
                                                  std::span<const ByteView> pieces) = 0;
  [[nodiscard]] virtual ByteSpan reply_so_far() const = 0;
  [[nodiscard]] virtual bool is_of_group() const = 0;

 protected:
  ~CheckpointChannel() = default;
};

/// Carries out a call's orders about checkpoints, and says when one is due.
///
/// Each restore begins a section of the call, which has a checkpoint of its own. So a call that
/// runs several computations never gives one of them another's state.
class Checkpointer : NonMovable {
 public:
  struct Schedule {
    Time due{};  ///< Set when it is first asked for.
    Time last_offered{};
    bool has_heeded_notice = false;
  };

  /// What a checkpoint starts with. The function's bytes, its writable spans and its reply follow.
  struct Header {
    std::uint64_t size = 0;
    std::uint64_t reply_size = 0;
    std::uint64_t tag = 0;             ///< Of its restore, or 0 if any may have it.
    std::uint64_t state_position = 0;  ///< 0 for an actor's, which another call restores.
  };

  /// Return addresses, the outermost first.
  using CallChain = std::vector<void*>;

  struct CallState {
    Schedule schedule{};
    std::vector<std::uint64_t> sections{};  ///< The tag of each.
    /// The last section that each place has begun without a tag, as C and Fortran do.
    std::map<CallChain, std::uint32_t> untagged{};
    Header found{};
    Mapping restored{};
    StateUser state_user{};
  };

  /// What a task takes along while other calls run.
  struct Suspended {
    std::unique_ptr<CallState> state;
    Schedule* schedule = nullptr;
  };

  Checkpointer(fallow_call& call, CheckpointChannel& channel, wire::WorkerPage& page)
      : call_(call), channel_(channel), page_(page) {}

  /// Throws an Error. After one that is not `invalid_argument` or `limit_exceeded`, the call cannot
  /// go on.
  int perform(fallow_order& order);

  /// State takes the same way to the client, and a checkpoint has its place in it.
  const wire::StateReply& use_state(const fallow_state_order& order);

  void add_writable_span(ByteSpan span) { writable_spans_.push_back(span); }
  /// For the running call, in place of its own: an actor's calls may each be too short for one.
  void use_schedule(Schedule& schedule) { running_.schedule = &schedule; }
  Suspended suspend() { return std::exchange(running_, {}); }
  void resume(Suspended suspended) { running_ = std::move(suspended); }
  void end_call() {
    running_ = {};
    writable_spans_.clear();
  }

 private:
  CallState& state();
  Schedule& schedule() {
    return running_.schedule != nullptr ? *running_.schedule : state().schedule;
  }
  [[nodiscard]] bool has_notice() const { return (page_.calls & wire::WorkerPage::kDoomed) != 0; }
  [[nodiscard]] std::size_t size_of(const Header& header) const;

  int decide(fallow_order& order);
  /// Nothing if several sections may be meant.
  std::optional<wire::CheckpointPlace> place_for(const fallow_order& order, const CallChain& chain);
  int save(const fallow_order& order, const CallChain& chain);
  void find(fallow_order& order, CallChain chain);
  void restore(fallow_order& order);

  fallow_call& call_;
  CheckpointChannel& channel_;
  wire::WorkerPage& page_;
  ForkGuard fork_guard_;
  Suspended running_;
  std::vector<ByteSpan> writable_spans_;
  /// What this worker's last checkpoint has cost, which stands for a call's first.
  Duration last_cost_{};
};

}  // namespace fallow::worker
