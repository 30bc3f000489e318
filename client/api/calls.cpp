#include "client/api/async_call.hpp"

namespace fallow {
namespace detail {
namespace {

/// Each thread keeps the memory of its finished jobs, so a steady stream of calls allocates none.
struct SpareJobs : Pinned {
  static constexpr std::size_t kMost = 4096;
  struct Spare {
    Spare* next;
  };

  ~SpareJobs() {
    while (first != nullptr) ::operator delete(std::exchange(first, first->next));
    count = kMost;  // A job that outlives this is simply freed.
  }

  Spare* first = nullptr;
  std::size_t count = 0;
};

[[gnu::tls_model("initial-exec")]] thread_local SpareJobs spare_jobs;

}  // namespace

Job::Job(std::shared_ptr<LeaseState> new_lease, std::uint16_t number, Parcel& parcel,
         const CallOptions& options)
    : Call(number, parcel.bytes, parcel.output.value_or(small_reply), policy_of(options)),
      lease(std::move(new_lease)),
      own_input_(std::move(parcel.holder)),
      own_loans_(std::move(parcel.loans)) {
  static_assert(kSmallBytes == runtime::Channel::kSmall);
  takes_any_size = !parcel.output;
  loans = own_loans_;
  if (parcel.is_borrowed || !own_input_.empty()) return;
  if (input.size() > kSmallBytes) own_input_ = lease->buffer(input.size());
  std::byte* copy = own_input_.empty() ? small_input.data() : own_input_.data();
  std::ranges::copy(input, copy);
  input = {copy, input.size()};
}

void* Job::operator new(std::size_t size) {
  SpareJobs& spares = spare_jobs;
  if (spares.first == nullptr) return ::operator new(size);
  --spares.count;
  return std::exchange(spares.first, spares.first->next);
}

void Job::operator delete(void* memory) {
  SpareJobs& spares = spare_jobs;
  if (spares.count == SpareJobs::kMost) return ::operator delete(memory);
  ++spares.count;
  spares.first = new (memory) SpareJobs::Spare{spares.first};
}

Buffer LeaseState::to_buffer(transport::Block block, std::size_t size) {
  Buffer buffer;
  buffer.bytes_ = {block.data(), size};
  buffer.owner_ = std::move(block).detach();
  return buffer;
}

Underway& Underway::operator=(Underway&& other) noexcept {
  const Underway old(std::exchange(job_, std::exchange(other.job_, nullptr)));
  return *this;
}

Underway::~Underway() {
  cancel();
  delete job_;
}

void Underway::cancel() const {
  if (job_ != nullptr && !job_->done() && !job_->lease->is_inherited())
    job_->lease->dispatcher().cancel(*job_);
}

bool Underway::wait_for(std::chrono::nanoseconds limit) const {
  return job_ == nullptr || job_->done() ||
         dispatcher_of(job_->lease).wait(*job_, deadline_after(limit));
}

Job& Underway::finish() const {
  if (job_ == nullptr) fail(ErrorCode::invalid_argument, "this Pending holds no call");
  if (!job_->done()) dispatcher_of(job_->lease).wait(*job_, Time::max());
  if (job_->error) std::rethrow_exception(job_->error);
  return *job_;
}

}  // namespace detail

namespace {

using detail::dispatcher_of;
using detail::policy_of;

detail::Job* start(std::unique_ptr<detail::Job> job) {
  dispatcher_of(job->lease).submit(*job);
  return job.release();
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

Buffer PendingBuffer::get() { return detail::Core::take_reply(*this); }

// It has no array to overrun.
[[gnu::no_stack_protector]] std::size_t Function::operator()(Input in, Output out) const {
  return dispatcher_of(lease_).call({number_, in, out}, [this] { return policy_of(options_); });
}

Buffer Function::operator()(Input in) const {
  runtime::Call call(number_, in, {}, policy_of(options_));
  call.takes_any_size = true;
  dispatcher_of(lease_).run(call);
  return detail::LeaseState::to_buffer(std::move(call.reply), call.written);
}

Pending Function::submit(Input in, Output out) const {
  return Pending(start(std::make_unique<detail::Job>(lease_, number_, in, out, options_)));
}

std::optional<Pending> Function::try_submit(Input in, Output out) const {
  auto job = std::make_unique<detail::Job>(lease_, number_, in, out, options_);
  if (!dispatcher_of(lease_).try_submit(*job)) return {};
  return Pending(job.release());
}

PendingBuffer Function::submit(Input in) const {
  auto job = std::make_unique<detail::Job>(lease_, number_, in, Output(), options_);
  job->takes_any_size = true;
  return PendingBuffer(start(std::move(job)));
}

namespace detail {

Buffer Core::buffer(const Function& function, std::size_t size) {
  dispatcher_of(function.lease_);
  return function.lease_->buffer(size);
}

Job* Core::start(const Function& function, Parcel& parcel, Start how) {
  runtime::Dispatcher& dispatcher = dispatcher_of(function.lease_);
  function.lease_->note_call();
  auto job = std::make_unique<Job>(function.lease_, function.number_, parcel, function.options_);
  if (how == Start::or_give_up) return dispatcher.try_submit(*job) ? job.release() : nullptr;
  dispatcher.submit(*job);
  return job.release();
}

std::span<const std::byte> Core::reply(const Underway& call) {
  const Job& job = call.finish();
  if (job.is_taken) fail(ErrorCode::invalid_argument, "this call's reply has been taken already");
  return {job.reply ? job.reply.data() : job.output.data(), job.written};
}

Buffer Core::take_reply(const Underway& call) {
  const ByteView bytes = reply(call);
  Job& job = *call.job_;
  job.is_taken = true;
  if (job.reply) return LeaseState::to_buffer(std::move(job.reply), job.written);
  Buffer copy = job.lease->buffer(bytes.size());
  std::ranges::copy(bytes, copy.data());
  return copy;
}

bool Core::has_ended(const Underway& call) { return call.job_ == nullptr || call.job_->done(); }

bool Core::has_failed(const Underway& call) {
  return call.job_ == nullptr || (call.job_->done() && call.job_->error);
}

bool Core::has_a_worker(const Underway& call) {
  return call.job_ != nullptr && !call.job_->done() && call.job_->seat != nullptr;
}

bool Core::withdraw(const Underway& call) {
  return call.job_ != nullptr && dispatcher_of(call.job_->lease).withdraw(*call.job_);
}

}  // namespace detail
}  // namespace fallow
