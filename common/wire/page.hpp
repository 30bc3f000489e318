#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "common/base/fd.hpp"
#include "common/base/futex.hpp"
#include "common/base/mapping.hpp"
#include "common/wire/batch.hpp"

namespace fallow::wire {

/// A page that a worker shares with its executor, which can read it even after the worker's death.
/// The user's code can write to it too, so it may mislead nobody but that user.
/// In a shared lease each guest's channel has one more, for its calls alone.
struct WorkerPage {
  // The executor's marks in `calls`. Both ends change that word atomically, so a call either has
  // started or will see the mark.
  static constexpr std::uint64_t kDoomed = 1ULL << 63;    ///< Start nothing more.
  static constexpr std::uint64_t kRecalled = 1ULL << 62;  ///< Skip the recalled calls.
  static constexpr std::uint64_t kDismissed = 1ULL
                                              << 61;   ///< The guest has left: close its channel.
  static constexpr std::uint64_t kSpent = 1ULL << 60;  ///< The worker's own: exit at the next call.
  static constexpr std::uint64_t kCount = kSpent - 1;

  /// Counted before each call, so an exit report proves which calls never started.
  std::atomic<std::uint64_t> calls;
  std::atomic<std::uint64_t> calls_finished;
  /// Set before SIGTERM. What a function returns after that may be cut short, and is not sent.
  std::atomic<std::uint8_t> is_terminated;
  std::atomic<std::uint64_t> calls_skipped;
  std::atomic<std::uint64_t> recalled_after;
  std::atomic<std::uint64_t> recalled_up_to;

  // In nanoseconds of the monotonic clock. The rest of the time since `serving_since` is in calls.
  std::atomic<std::int64_t> serving_since;
  std::atomic<std::int64_t> polling;
  /// During a sleep, less the time at which it began: one word, so that it is never read half done.
  std::atomic<std::int64_t> asleep;

  // Not bool, for which most of what might be written here is no value at all.
  std::atomic<std::uint8_t> is_loading;  ///< The user's constructors or FALLOW_INIT are running.
  std::atomic<std::uint8_t> was_refused_memory;

  /// Kept only in a shared lease, where a call may first wait behind another client's.
  std::atomic<std::int64_t> call_began;

  /// Counts the signals sent to the worker, so that it can check for one without a system call.
  std::atomic<std::uint32_t> signals;

  /// The bytes of standard output that the executor has read, and that the client has written out.
  std::atomic<std::uint32_t> output_taken;
  std::atomic<std::uint32_t> output_printed;

  /// The last call that has written over leased memory which it had read, and so cannot run again.
  std::atomic<std::uint64_t> last_unrepeatable;

  /// When a call last saved a checkpoint, in nanoseconds of the monotonic clock.
  std::atomic<std::int64_t> checkpointed_at;

  /// The items of batches, less one for each batch.
  std::atomic<std::uint64_t> more_items;
  /// Set before each item: the call's number, shifted, and the size of the results so far.
  std::atomic<std::uint64_t> batch_progress;
  static constexpr int kProgressShift = 16;
  /// Here, so that an item that hangs or crashes does not take those before it along.
  alignas(64) std::array<std::byte, kBatchBytes> batch_results;

  /// Set as the worker crashes: the signal, and if it was for an access, the address.
  std::atomic<std::uint8_t> fault_signal;
  std::atomic<std::uint8_t> has_fault_address;
  std::atomic<std::uint64_t> fault_address;
};

/// The executor's side of a WorkerPage.
class WatchedPage {
 public:
  struct Work {
    std::uint64_t calls = 0;
    Duration in_calls{};
    Duration polling{};

    Work& operator+=(const Work& more) {
      calls += more.calls;
      in_calls += more.in_calls;
      polling += more.polling;
      return *this;
    }
  };

  WatchedPage();

  /// What the worker maps. It can be taken once.
  Fd take_file() { return std::move(file_); }

  [[nodiscard]] std::uint64_t calls_started() const;
  [[nodiscard]] bool is_in_a_call() const { return page().calls_finished < calls_started(); }
  [[nodiscard]] bool is_spent() const { return (page().calls & WorkerPage::kSpent) != 0; }
  [[nodiscard]] bool is_loading() const { return page().is_loading != 0; }
  [[nodiscard]] bool was_refused_memory() const { return page().was_refused_memory != 0; }
  [[nodiscard]] int fault_signal() const { return page().fault_signal; }
  [[nodiscard]] std::optional<std::uint64_t> fault_address() const {
    return page().has_fault_address != 0 ? std::optional(page().fault_address.load())
                                         : std::nullopt;
  }
  [[nodiscard]] Duration time_in_call(Time now) const;
  [[nodiscard]] Duration time_since_checkpoint(Time now) const;
  /// Neither time is more than the worker has had since `began`.
  [[nodiscard]] Work work(Time began, Time now) const;

  [[nodiscard]] std::uint64_t last_unrepeatable() const { return page().last_unrepeatable; }
  /// If that call is a batch that has begun an item: the results of those before it.
  [[nodiscard]] std::optional<std::string> batch_results(std::uint64_t number) const;

  void count_signal() { ++page().signals; }
  void count_output_taken(std::uint32_t bytes) { page().output_taken += bytes; }
  void count_output_printed(std::uint32_t bytes) {
    page().output_printed += bytes;
    futex_wake(&page().output_printed);
  }
  void mark_terminated() { page().is_terminated = 1; }

  /// Keeps the worker from starting another call, unless it is past call `number` already.
  bool forbid_calls_after(std::uint64_t number);
  /// Keeps it from starting another call of this channel, and lets it serve the others.
  void dismiss();
  /// Makes it skip the calls after `after`, to `up_to`, unless it has started one of them.
  /// If call `after` is a batch, it ends with its current item, or with its first.
  bool recall(std::uint64_t after, std::uint64_t up_to);

 private:
  [[nodiscard]] WorkerPage& page() const { return *reinterpret_cast<WorkerPage*>(memory_.data()); }
  /// Returns the count at which the mark was set.
  std::optional<std::uint64_t> mark(std::uint64_t flag, std::uint64_t number);

  Fd file_;
  Mapping memory_;
  std::optional<std::uint64_t> doomed_at_;
};

}  // namespace fallow::wire
