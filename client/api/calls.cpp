#include "client/api/async_call.hpp"

namespace fallow {
namespace detail {
namespace {

/// Each thread keeps the memory of its finished calls, so a steady stream of calls allocates none.
struct CallAllocator : NonMovable {
  static constexpr std::size_t kMost = 4096;
  struct Spare {
    Spare* next;
  };

  ~CallAllocator() {
    while (first != nullptr) ::operator delete(std::exchange(first, first->next));
    count = kMost;  // A call that outlives this is simply freed.
  }

  Spare* first = nullptr;
  std::size_t count = 0;
};

[[gnu::tls_model("initial-exec")]] thread_local CallAllocator call_allocator;

}  // namespace

AsyncCall::AsyncCall(std::shared_ptr<LeaseHandle> new_lease, std::uint16_t number,
                     CallInput& call_input, const CallOptions& options)
    : Call(number, call_input.bytes, call_input.output.value_or(small_reply), policy_of(options)),
      lease(std::move(new_lease)),
      own_input_(std::move(call_input.holder)),
      own_borrowed_spans_(std::move(call_input.borrowed_spans)) {
  static_assert(kSmallBytes == client::Channel::kSmall);
  takes_any_size = !call_input.output;
  borrowed_spans = own_borrowed_spans_;
  if (call_input.is_borrowed || !own_input_.empty()) return;
  if (input.size() > kSmallBytes) own_input_ = lease->buffer(input.size());
  std::byte* copy = own_input_.empty() ? small_input.data() : own_input_.data();
  copy_bytes(input, copy);
  input = {copy, input.size()};
}

void* AsyncCall::operator new(std::size_t size) {
  CallAllocator& spares = call_allocator;
  if (spares.first == nullptr) return ::operator new(size);
  --spares.count;
  return std::exchange(spares.first, spares.first->next);
}

void AsyncCall::operator delete(void* memory) {
  CallAllocator& spares = call_allocator;
  if (spares.count == CallAllocator::kMost) return ::operator delete(memory);
  ++spares.count;
  spares.first = new (memory) CallAllocator::Spare{spares.first};
}

Buffer LeaseHandle::to_buffer(transport::Block block, std::size_t size) {
  Buffer buffer;
  buffer.bytes_ = {block.data(), size};
  buffer.owner_ = std::move(block).detach();
  return buffer;
}

CallHandle& CallHandle::operator=(CallHandle&& other) noexcept {
  const CallHandle old(std::exchange(async_call_, std::exchange(other.async_call_, nullptr)));
  return *this;
}

CallHandle::~CallHandle() {
  cancel();
  delete async_call_;
}

void CallHandle::cancel() const {
  if (async_call_ != nullptr && !async_call_->done() && !async_call_->lease->is_inherited())
    async_call_->lease->dispatcher().cancel(*async_call_);
}

bool CallHandle::wait_for(std::chrono::nanoseconds limit) const {
  return async_call_ == nullptr || async_call_->done() ||
         dispatcher_of(async_call_->lease).wait(*async_call_, deadline_after(limit));
}

AsyncCall& CallHandle::finish() const {
  if (async_call_ == nullptr) fail(ErrorCode::invalid_argument, "this Pending holds no call");
  if (!async_call_->done()) dispatcher_of(async_call_->lease).wait(*async_call_, Time::max());
  if (async_call_->error) std::rethrow_exception(async_call_->error);
  return *async_call_;
}

}  // namespace detail

namespace {

using detail::dispatcher_of;
using detail::policy_of;

detail::AsyncCall* start(std::unique_ptr<detail::AsyncCall> async_call) {
  dispatcher_of(async_call->lease).submit(*async_call);
  return async_call.release();
}

}  // namespace

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  Buffer old(std::move(other));
  std::swap(owner_, old.owner_);
  std::swap(bytes_, old.bytes_);
  return *this;
}

Buffer::~Buffer() {
  if (owner_) static_cast<transport::Arena*>(owner_.get())->release(bytes_.data());
}

std::size_t Pending::get() const { return finish().written; }

Buffer PendingBuffer::get() { return detail::CallAccess::take_reply(*this); }

// It has no array to overrun.
[[gnu::no_stack_protector]] std::size_t Function::operator()(Input in, Output out) const {
  return dispatcher_of(lease_).call({number_, in, out}, [this] { return policy_of(options_); });
}

Buffer Function::operator()(Input in) const {
  client::Call call(number_, in, {}, policy_of(options_));
  call.takes_any_size = true;
  dispatcher_of(lease_).run(call);
  return detail::LeaseHandle::to_buffer(std::move(call.reply), call.written);
}

Pending Function::submit(Input in, Output out) const {
  return Pending(start(std::make_unique<detail::AsyncCall>(lease_, number_, in, out, options_)));
}

std::optional<Pending> Function::try_submit(Input in, Output out) const {
  auto async_call = std::make_unique<detail::AsyncCall>(lease_, number_, in, out, options_);
  if (!dispatcher_of(lease_).try_submit(*async_call)) return {};
  return Pending(async_call.release());
}

PendingBuffer Function::submit(Input in) const {
  auto async_call = std::make_unique<detail::AsyncCall>(lease_, number_, in, Output(), options_);
  async_call->takes_any_size = true;
  return PendingBuffer(start(std::move(async_call)));
}

namespace detail {

Buffer LeaseAccess::buffer(const Function& function, std::size_t size) {
  dispatcher_of(function.lease_);
  return function.lease_->buffer(size);
}

AsyncCall* CallAccess::start(const Function& function, CallInput& call_input, Start how) {
  client::Dispatcher& dispatcher = dispatcher_of(function.lease_);
  function.lease_->mark_used();
  auto async_call =
      std::make_unique<AsyncCall>(function.lease_, function.number_, call_input, function.options_);
  if (how == Start::or_give_up)
    return dispatcher.try_submit(*async_call) ? async_call.release() : nullptr;
  dispatcher.submit(*async_call);
  return async_call.release();
}

AsyncCall* start_from(std::shared_ptr<client::Checkpoints> checkpoints, const Function& function,
                      CallInput& call_input) {
  auto async_call =
      std::make_unique<AsyncCall>(LeaseAccess::state(function), LeaseAccess::number(function),
                                  call_input, LeaseAccess::options(function));
  async_call->lease->mark_used();
  async_call->checkpoints = std::move(checkpoints);
  return start(std::move(async_call));
}

std::span<const std::byte> CallAccess::reply(const CallHandle& call) {
  const AsyncCall& async_call = call.finish();
  if (async_call.is_taken)
    fail(ErrorCode::invalid_argument, "this call's reply has been taken already");
  return {async_call.reply ? async_call.reply.data() : async_call.output.data(),
          async_call.written};
}

Buffer CallAccess::take_reply(const CallHandle& call) {
  const ByteView bytes = reply(call);
  AsyncCall& async_call = *call.async_call_;
  async_call.is_taken = true;
  if (async_call.reply)
    return LeaseHandle::to_buffer(std::move(async_call.reply), async_call.written);
  Buffer copy = async_call.lease->buffer(bytes.size());
  copy_bytes(bytes, copy.data());
  return copy;
}

bool CallAccess::has_ended(const CallHandle& call) {
  return call.async_call_ == nullptr || call.async_call_->done();
}

bool CallAccess::has_failed(const CallHandle& call) {
  return call.async_call_ == nullptr || (call.async_call_->done() && call.async_call_->error);
}

bool CallAccess::has_a_worker(const CallHandle& call) {
  return call.async_call_ != nullptr && !call.async_call_->done() &&
         call.async_call_->worker_slot != nullptr;
}

bool CallAccess::withdraw(const CallHandle& call) {
  return call.async_call_ != nullptr &&
         dispatcher_of(call.async_call_->lease).withdraw(*call.async_call_);
}

}  // namespace detail
}  // namespace fallow
