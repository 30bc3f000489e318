#pragma once

#include "client/api/lease_handle.hpp"

namespace fallow::detail {

inline client::CallPolicy policy_of(const CallOptions& options) {
  return {options.timeout, options.retries, options.repeatable};
}

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_calls(bool is_inherited) {
  if (is_inherited)
    fail(ErrorCode::invalid_argument, "a forked child cannot use its parent's lease");
  fail(ErrorCode::invalid_argument, "this Function has been moved from");
}

inline client::Dispatcher& dispatcher_of(const std::shared_ptr<LeaseHandle>& lease) {
  if (!lease || lease->is_inherited()) [[unlikely]]
    refuse_calls(lease != nullptr);
  return lease->dispatcher();
}

inline Time deadline_after(Duration limit) {
  return limit >= kForever ? Time::max() : Clock::now() + std::max(limit, Duration(0));
}

/// Not a member of the AsyncCall, since a Call is told of it as it is made.
struct SmallPayloads {
  SmallPayloads() {}  // NOLINT(modernize-use-equals-default): that would zero them for each call.

  alignas(16) std::array<std::byte, kSmallBytes> small_input;
  alignas(16) std::array<std::byte, kSmallBytes> small_reply;
};

/// A submitted call, which must stay in one place while its Pending moves.
class AsyncCall final : SmallPayloads, public client::Call {
 public:
  AsyncCall(std::shared_ptr<LeaseHandle> new_lease, std::uint16_t number, ByteView in, ByteSpan out,
            const CallOptions& options)
      : Call(number, in, out, policy_of(options)), lease(std::move(new_lease)) {}
  AsyncCall(std::shared_ptr<LeaseHandle> new_lease, std::uint16_t number, CallInput& call_input,
            const CallOptions& options);
  AsyncCall(std::shared_ptr<LeaseHandle> new_lease, std::uint16_t number,
            std::unique_ptr<client::Batch> items, const CallOptions& options)
      : Call(number, {}, small_reply, policy_of(options)),
        lease(std::move(new_lease)),
        own_batch_(std::move(items)) {
    takes_any_size = true;
    batch = own_batch_.get();
  }

  static void* operator new(std::size_t size);
  static void operator delete(void* memory);

  std::shared_ptr<LeaseHandle> lease;
  bool is_taken = false;   ///< Its reply has been handed over.
  bool is_result = false;  ///< It never ran, and only holds a result out of a batch.

 private:
  std::unique_ptr<client::Batch> own_batch_;
  Buffer own_input_;
  std::vector<BorrowedSpan> own_borrowed_spans_;
};

/// As CallAccess::start, for a call whose checkpoints outlast this process.
AsyncCall* start_from(std::shared_ptr<client::Checkpoints> checkpoints, const Function& function,
                      CallInput& call_input);

}  // namespace fallow::detail
