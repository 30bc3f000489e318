#include "client/api/lease_handle.hpp"

#include "client/lease/keeper.hpp"

namespace fallow::detail {

LeaseHandle::LeaseHandle(client::LeaseSpec spec, const std::shared_ptr<Connection>& connection,
                         const Binding& binding,
                         const std::shared_ptr<client::MemoryDirectory>& memory_directory)
    : id_(spec.id),
      options_{.workers = spec.options.workers,
               .wait = spec.options.wait,
               .shared = spec.options.shared},
      code_name_(spec.code.name),
      token_(spec.options.shared ? spec.token().text() : ""),
      is_guest_(spec.is_guest),
      program_(spec.runs_lambdas ? &client::OwnProgram::get() : nullptr),
      renews_(binding.renews),
      dispatcher_(connection->progress_thread(), spec.code.functions, spec.workers,
                  static_cast<std::size_t>(spec.options.max_queued), callbacks(),
                  spec.options.shared),
      membership_(spec.workers),
      control_loop_(std::make_unique<client::ControlLoop>(
          std::move(spec), connection, *loop_, dispatcher_,
          memory_directory ? static_cast<client::WorkerDirectory&>(*memory_directory) : membership_,
          arena_)) {
  listener_ = control_loop_.get();
  control_loop_->wait_until_ready(binding.meanwhile);
  if (renews_) start_renewing();
}

LeaseHandle::~LeaseHandle() {
  release();
  if (!is_inherited()) arena_->close_file();
}

client::Dispatcher::Callbacks LeaseHandle::callbacks() {
  const auto mailbox = loop_->mailbox();
  return {[=, this](std::uint64_t worker_id, const client::StopRequest& request) {
            mailbox->post([=, this] { listener_.load()->complain(worker_id, request); });
          },
          [=, this](std::uint64_t worker_id, client::CallRange calls) {
            mailbox->post([=, this] { listener_.load()->recall(worker_id, calls); });
          }};
}

Buffer LeaseHandle::reachable_copy(ByteView bytes) {
  if (bytes.size() <= transport::kRingLayouts[0].body_bytes() || arena_->find(bytes) != nullptr)
    return {};
  Buffer copy = buffer(bytes.size());
  std::ranges::copy(bytes, copy.data());
  return copy;
}

void LeaseHandle::refuse_task() const {
  fail(ErrorCode::invalid_argument,
       "this lease runs {}, and a lambda needs one that runs this program. Leave out `code`",
       quote(code_name_));
}

const std::string& LeaseHandle::token() const {
  if (token_.empty())
    fail(ErrorCode::invalid_argument, "this lease has no token. Set `shared` in its options");
  return token_;
}

std::shared_ptr<void> LeaseHandle::keep_renewed() {
  start_renewing();
  return renewals_;
}

void LeaseHandle::start_renewing() {
  const std::lock_guard lock(renewer_mutex_);
  if (renewer_ || is_released_ || is_guest_) return;
  const auto has_work = [this] {
    return renewals_.use_count() > 1 ||
           (renews_ && (was_used_.exchange(false) || dispatcher_.has_work()));
  };
  renewer_.emplace(control_loop_->term(),
                   client::Renewer::Levers{has_work, [this] { return time_left(); },
                                           [this](Duration more) { extend(more); }});
}

std::uint16_t LeaseHandle::find_function(std::string_view name) {
  if (program_ != nullptr) {
    fail(ErrorCode::unknown_function,
         "this lease runs the program's own lambdas. For a function by name, set `code`");
  }
  return client::find_function(dispatcher_.function_table().names(), name, code_name_);
}

std::vector<WorkerInfo> LeaseHandle::workers() {
  const std::lock_guard lock(control_loop_mutex_);
  return control_loop_ ? control_loop_->workers() : std::vector<WorkerInfo>();
}

Milestones LeaseHandle::milestones() {
  const std::lock_guard lock(control_loop_mutex_);
  return control_loop_ ? control_loop_->milestones() : Milestones();
}

void LeaseHandle::flush_output() {
  const std::lock_guard lock(control_loop_mutex_);
  if (control_loop_) control_loop_->flush_output();
}

Duration LeaseHandle::time_left() {
  const std::lock_guard lock(control_loop_mutex_);
  return control_loop_ ? control_loop_->time_left() : 0s;
}

void LeaseHandle::extend(Duration more) {
  if (more < 0s)
    fail(ErrorCode::invalid_argument, "a lease cannot be extended by less than nothing");
  const std::lock_guard lock(control_loop_mutex_);
  if (!control_loop_) fail(ErrorCode::lease_ended, "the lease was released");
  control_loop_->extend(std::min(more, kForever));
}

void LeaseHandle::expect_timeout(Duration timeout) {
  if (timeout >= shortest_timeout_.load()) return;
  const std::lock_guard lock(control_loop_mutex_);
  shortest_timeout_ = std::min(timeout, shortest_timeout_.load());
  if (control_loop_) control_loop_->expect_timeout(timeout);
}

void LeaseHandle::release() noexcept {
  if (is_inherited()) return;
  {
    const std::lock_guard lock(renewer_mutex_);
    is_released_ = true;
    renewer_.reset();
  }
  const std::lock_guard lock(control_loop_mutex_);
  control_loop_.reset();
  loop_.reset();
  arena_->trim();
}

}  // namespace fallow::detail
