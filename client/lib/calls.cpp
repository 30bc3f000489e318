#include "client/lib/lease_state.hpp"

namespace fallow {
namespace {

runtime::Policy policy_of(const CallOptions& options) {
  return {options.timeout, options.retries, options.repeatable};
}

}  // namespace

namespace detail {

/// A submitted call, which must stay in one place while its Pending moves.
class Job final : public runtime::Call {
 public:
  Job(std::shared_ptr<LeaseState> new_lease, std::uint16_t number, ByteView in, ByteSpan out,
      const CallOptions& options)
      : Call(number, in, out, policy_of(options)), lease(std::move(new_lease)) {}

  static void* operator new(std::size_t size);
  static void operator delete(void* memory);

  std::shared_ptr<LeaseState> lease;
};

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

thread_local SpareJobs spare_jobs;

}  // namespace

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
  if (job_ != nullptr && !job_->lease->is_inherited()) job_->lease->dispatcher().cancel(*job_);
}

bool Underway::wait_for(std::chrono::nanoseconds limit) const {
  return job_ == nullptr || job_->done() ||
         job_->lease->dispatcher().wait(*job_,
                                        Clock::now() + std::clamp(limit, Duration(0), kForever));
}

Job& Underway::finish() const {
  if (job_ == nullptr) fail(ErrorCode::invalid_argument, "this Pending holds no call");
  job_->lease->dispatcher().wait(*job_, Time::max());
  if (job_->error) std::rethrow_exception(job_->error);
  return *job_;
}

}  // namespace detail

namespace {

runtime::Dispatcher& dispatcher_of(const std::shared_ptr<detail::LeaseState>& lease) {
  if (!lease) fail(ErrorCode::invalid_argument, "this Function has been moved from");
  if (lease->is_inherited())
    fail(ErrorCode::invalid_argument, "a forked child cannot use its parent's lease");
  return lease->dispatcher();
}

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

Buffer PendingBuffer::get() {
  detail::Job& job = finish();
  if (!job.reply) fail(ErrorCode::invalid_argument, "this call's reply has been taken already");
  return detail::LeaseState::to_buffer(std::move(job.reply), job.written);
}

std::size_t Function::operator()(Input in, Output out) const {
  return dispatcher_of(lease_).call(number_, in, out, policy_of(options_));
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

PendingBuffer Function::submit(Input in) const {
  auto job = std::make_unique<detail::Job>(lease_, number_, in, Output(), options_);
  job->takes_any_size = true;
  return PendingBuffer(start(std::move(job)));
}

}  // namespace fallow
