#pragma once

#include <atomic>
#include <exception>
#include <fallow/detail/borrowed_span.hpp>
#include <string>
#include <vector>

#include "client/call/completion_queue.hpp"
#include "common/base/fail.hpp"
#include "common/base/futex.hpp"
#include "common/base/text.hpp"
#include "common/transport/arena.hpp"
#include "common/wire/frame.hpp"

namespace fallow::client {

struct WorkerSlot;

/// What to do about a call that overruns, or loses its worker.
struct Policy {
  Duration timeout{};  ///< 0 is none.
  int retries = 0;
  bool repeatable = false;

  /// Whether a call that has started may run again.
  [[nodiscard]] bool may_repeat() const { return repeatable || retries > 0; }
};

/// One invocation, at the client. Whoever holds it (the queue, or a channel's owner) ends it, once.
class Call : NonMovable {
 public:
  Call(std::uint16_t new_function, ByteView new_input, ByteSpan new_output,
       const Policy& new_policy = {})
      : function(new_function), input(new_input), output(new_output), policy(new_policy) {
    // A try that fails may have written over the input that the next one needs.
    if (policy.may_repeat() && overlap(input, output)) {
      kept_input_.assign(input.begin(), input.end());
      input = kept_input_;
    }
  }

  [[nodiscard]] bool done() const { return (state_.load(std::memory_order_acquire) & kDone) != 0; }

  [[nodiscard]] bool is_of_group() const { return position.epoch != 0; }

  /// Copies what the call may write, before the first try. A repeat must not see that try's work.
  void keep_borrowed_spans() {
    if (!policy.may_repeat() || !kept_borrowed_spans_.empty()) return;
    try {
      for (const detail::BorrowedSpan& borrowed : borrowed_spans) {
        if (borrowed.is_writable)
          kept_borrowed_spans_.insert(kept_borrowed_spans_.end(), borrowed.bytes.begin(),
                                      borrowed.bytes.end());
      }
    } catch (const std::bad_alloc&) {
      kept_borrowed_spans_ = {};
      fallow::fail(
          ErrorCode::system,
          "there is no memory for a copy of the spans that a repeatable call writes. Pass smaller "
          "ones, or do not make it repeatable");
    }
  }
  /// Its worker must be fenced.
  void restore_borrowed_spans() {
    ByteView kept = kept_borrowed_spans_;
    for (const detail::BorrowedSpan& borrowed : borrowed_spans) {
      if (!borrowed.is_writable || kept.empty()) continue;
      std::ranges::copy(kept.first(borrowed.bytes.size()), borrowed.bytes.data());
      kept = kept.subspan(borrowed.bytes.size());
    }
  }

  /// The caller may destroy the call as soon as either of these has begun.
  void succeed(std::size_t size) {
    written = size;
    finish();
  }
  void fail(const Error& why) {
    // A message of its own: copies share theirs through a count that TSan cannot see.
    error = std::make_exception_ptr(Error(why.code(), why.what()));
    finish();
  }

  /// Sleeps until the call is done. May return early.
  void park(Duration timeout) {
    const std::uint32_t state = state_.fetch_or(kParked) | kParked;
    if ((state & kDone) == 0) futex_wait(state_, state, timeout);
  }

  /// Sleeps until one of them is done. May return early.
  static void park_for_any(std::span<Call* const> calls, Duration timeout) {
    const std::uint32_t seen = completion_count;
    for (Call* call : calls) {
      if ((call->state_.fetch_or(kCounted) & kDone) != 0) return;
    }
    futex_wait(completion_count, seen, timeout);
  }

  /// Has `tag` put in the tray once the call is done. It can be asked once.
  void report_to(const std::shared_ptr<CompletionQueue>& completions, std::uint64_t tag) {
    completions_ = completions;
    tag_ = tag;
    if ((state_.fetch_or(kReports) & kDone) != 0) completions->put(tag);
  }

  const std::uint16_t function;
  ByteView input;
  const ByteSpan output;
  const Policy policy;
  int failed_tries = 0;
  /// It failed because the lease takes no calls.
  bool was_refused = false;
  /// How often it has been recalled from behind another client's call.
  unsigned moves = 0;
  /// Their remote spans are written into the input, which must be the call's own.
  std::span<const detail::BorrowedSpan> borrowed_spans;
  /// A reply that does not fit `output`, which must be small, goes into `reply`.
  bool takes_any_size = false;
  /// The caller does not wait at once, so others may be sent behind this call.
  bool is_pipelined = false;
  /// One of a group call is for one worker, and never moves to another.
  wire::GroupPosition position;
  /// It has left its group, and its reply says why.
  bool has_quit = false;

  std::size_t written = 0;
  transport::Block reply;
  std::exception_ptr error;

  std::atomic<WorkerSlot*> worker_slot{nullptr};
  /// Its number on its channel, once nothing is ahead of it there; otherwise 0.
  std::atomic<std::uint64_t> oldest_as{0};
  std::atomic<bool> cancelled{false};

 private:
  friend class CallQueue;

  // The bits of the state: whether it is done, and who must be told.
  static constexpr std::uint32_t kDone = 1;
  static constexpr std::uint32_t kParked = 2;
  static constexpr std::uint32_t kCounted = 4;
  static constexpr std::uint32_t kReports = 8;

  static inline std::atomic<std::uint32_t> completion_count{0};

  void finish() {
    if (!borrowed_spans.empty()) kept_borrowed_spans_ = std::vector<std::byte>();
    auto* word = &state_;
    std::shared_ptr<CompletionQueue> completions;
    std::uint64_t tag = 0;
    std::uint32_t state = word->load(std::memory_order_acquire);
    do {
      if ((state & kReports) != 0 && !completions) {
        completions = std::move(completions_);
        tag = tag_;
      }
    } while (!word->compare_exchange_weak(state, kDone));
    if ((state & kParked) != 0) futex_wake(word);
    if (completions) completions->put(tag);
    if ((state & kCounted) != 0) {
      ++completion_count;
      futex_wake(&completion_count);
    }
  }

  std::atomic<std::uint32_t> state_{0};
  std::shared_ptr<CompletionQueue> completions_;
  std::uint64_t tag_ = 0;
  Call* next_ = nullptr;
  Call* previous_ = nullptr;
  bool queued_ = false;
  std::vector<std::byte> kept_input_;
  std::vector<std::byte> kept_borrowed_spans_;
};

/// The functions of a lease's code, and how long each has been taking. Thread-safe.
class FunctionTable {
 public:
  /// What a function that has not been timed is taken to cost.
  static constexpr Duration kUnknown = 1s;

  explicit FunctionTable(std::vector<std::string> names)
      : names_(std::move(names)), costs_(names_.size()) {}

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  /// For messages.
  [[nodiscard]] std::string name_of(const Call& call) const {
    const std::string name = quote(names_[call.function]);
    return call.is_of_group() ? fmt::format("rank {} of {}", call.position.rank, name) : name;
  }

  [[nodiscard]] Duration cost(std::size_t function) const {
    const std::uint32_t known = costs_[function].load(std::memory_order_relaxed);
    return known == 0 ? kUnknown : Duration(known);
  }

  /// Rises at once and falls slowly, so that a function with some long calls counts as long.
  void observe(std::size_t function, std::uint32_t nanoseconds) {
    const std::uint32_t old = costs_[function].load(std::memory_order_relaxed);
    costs_[function].store(std::max({nanoseconds, old - old / 8, 1U}), std::memory_order_relaxed);
  }

 private:
  std::vector<std::string> names_;
  std::vector<std::atomic<std::uint32_t>> costs_;
};

}  // namespace fallow::client
