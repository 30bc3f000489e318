#pragma once

#include <atomic>
#include <exception>
#include <fallow/detail/borrowed_span.hpp>
#include <string>
#include <vector>

#include "client/call/completion.hpp"
#include "common/base/fail.hpp"
#include "common/transport/arena.hpp"
#include "common/wire/frame.hpp"

namespace fallow::client {

class Batch;
class Checkpoints;
struct WorkerSlot;

/// What to do about a call that overruns, or loses its worker.
struct CallPolicy {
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
       const CallPolicy& new_policy = {})
      : function(new_function), input(new_input), output(new_output), policy(new_policy) {
    // A try that fails may have written over the input that the next one needs.
    if (policy.may_repeat() && overlap(input, output)) {
      kept_input_.assign(input.begin(), input.end());
      input = kept_input_;
    }
  }

  [[nodiscard]] bool done() const { return completion.is_done(); }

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
      copy_bytes(kept.first(borrowed.bytes.size()), borrowed.bytes.data());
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
  /// It must be one that can be caught as an Error.
  void fail(std::exception_ptr why) {
    error = std::move(why);
    finish();
  }

  const std::uint16_t function;
  ByteView input;
  const ByteSpan output;
  const CallPolicy policy;
  int failed_tries = 0;
  /// It failed because the lease takes no calls.
  bool was_refused = false;
  /// A try was cut short, for whatever reason.
  bool has_rerun = false;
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
  /// Its caller has chosen its worker. It ends as `was_returned` where another would be requeued.
  bool is_placed = false;
  bool was_returned = false;
  // For errors: a name in place of the function's, or where the function's own input begins.
  std::uint16_t header_size = 0;
  std::string_view name;
  Batch* batch = nullptr;  ///< If it stands for several items of a map.
  /// From its first use of them. Whoever repeats a placed or a group's call takes them at its end.
  std::shared_ptr<Checkpoints> checkpoints;

  Completion completion;
  std::size_t written = 0;
  transport::Block reply;
  std::exception_ptr error;

  std::atomic<WorkerSlot*> worker_slot{nullptr};
  /// Its number on its channel, once nothing is ahead of it there; otherwise 0.
  std::atomic<std::uint64_t> oldest_as{0};
  std::atomic<bool> cancelled{false};

 private:
  friend class CallQueue;

  void finish() {
    if (!borrowed_spans.empty()) kept_borrowed_spans_ = std::vector<std::byte>();
    if (checkpoints && !is_placed && !is_of_group()) [[unlikely]]
      checkpoints.reset();
    completion.complete();
  }

  Call* next_ = nullptr;
  Call* previous_ = nullptr;
  bool queued_ = false;
  std::vector<std::byte> kept_input_;
  std::vector<std::byte> kept_borrowed_spans_;
};

}  // namespace fallow::client
