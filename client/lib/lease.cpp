#include "client/lib/keeper.hpp"
#include "client/lib/lease_state.hpp"

namespace fallow {
namespace detail {

LeaseState::LeaseState(client::Plan plan, const std::shared_ptr<Connection>& connection)
    : id_(plan.id),
      code_name_(plan.code.name),
      dispatcher_(connection->attendant(), plan.code.functions, plan.workers,
                  static_cast<std::size_t>(plan.options.max_queued), petitions()),
      keeper_(std::make_unique<client::Keeper>(std::move(plan), connection, *loop_, dispatcher_,
                                               arena_)) {
  listener_ = keeper_.get();
  keeper_->wait_until_ready();
}

LeaseState::~LeaseState() = default;

runtime::Dispatcher::Petitions LeaseState::petitions() {
  const auto mailbox = loop_->mailbox();
  return {[=, this](std::uint64_t tenant, const runtime::Complaint& complaint) {
            mailbox->post([=, this] { listener_.load()->complain(tenant, complaint); });
          },
          [=, this](std::uint64_t tenant, runtime::CallRange calls) {
            mailbox->post([=, this] { listener_.load()->recall(tenant, calls); });
          }};
}

std::uint16_t LeaseState::find_function(std::string_view name) {
  return client::find_function(dispatcher_.catalog().names(), name, code_name_);
}

std::vector<WorkerInfo> LeaseState::workers() {
  const std::lock_guard lock(keeper_mutex_);
  return keeper_ ? keeper_->workers() : std::vector<WorkerInfo>();
}

Duration LeaseState::time_left() {
  const std::lock_guard lock(keeper_mutex_);
  return keeper_ ? keeper_->time_left() : 0s;
}

void LeaseState::extend(Duration more) {
  if (more < 0s)
    fail(ErrorCode::invalid_argument, "a lease cannot be extended by less than nothing");
  const std::lock_guard lock(keeper_mutex_);
  if (!keeper_) fail(ErrorCode::lease_ended, "the lease was released");
  keeper_->extend(std::min(more, kForever));
}

void LeaseState::expect_timeout(Duration timeout) {
  const std::lock_guard lock(keeper_mutex_);
  if (keeper_) keeper_->expect_timeout(timeout);
}

void LeaseState::release() noexcept {
  if (is_inherited()) return;
  const std::lock_guard lock(keeper_mutex_);
  keeper_.reset();
  loop_.reset();
}

}  // namespace detail

namespace {

template <class T>
T& present(const std::shared_ptr<T>& pointer, const char* what) {
  if (!pointer) fail(ErrorCode::invalid_argument, "this {} has been moved from", what);
  return *pointer;
}

}  // namespace

Client::Client() : connection_(detail::make_for_this_process<detail::Connection>()) {}

Lease Client::lease(const LeaseOptions& options) const {
  present(connection_, "Client");
  return Lease(
      detail::make_for_this_process<detail::LeaseState>(client::Plan(options), connection_));
}

Lease& Lease::operator=(Lease&& other) noexcept {
  if (this != &other) {
    release();
    state_ = std::move(other.state_);
  }
  return *this;
}

Lease::~Lease() { release(); }

void Lease::release() noexcept {
  if (state_) state_->release();
}

Function Lease::function(std::string_view name, const CallOptions& options) const {
  if (options.timeout < 0s || options.retries < 0)
    fail(ErrorCode::invalid_argument, "timeout and retries must not be negative");
  const std::uint16_t number = present(state_, "Lease").find_function(name);
  const Duration timeout = std::min(options.timeout, kForever);
  if (timeout > 0s) state_->expect_timeout(timeout);
  return {state_, number, {timeout, options.retries, options.repeatable}};
}

std::chrono::nanoseconds Lease::time_left() const { return present(state_, "Lease").time_left(); }

void Lease::extend(std::chrono::nanoseconds more) const { present(state_, "Lease").extend(more); }

Buffer Lease::buffer(std::size_t size) const { return present(state_, "Lease").buffer(size); }

std::string Lease::id() const { return present(state_, "Lease").id(); }

std::vector<WorkerInfo> Lease::workers() const { return present(state_, "Lease").workers(); }

}  // namespace fallow
