#include "client/lib/keeper.hpp"
#include "client/lib/lease_state.hpp"
#include "client/lib/own_program.hpp"

namespace fallow {
namespace detail {

LeaseState::LeaseState(client::Plan plan, const std::shared_ptr<Connection>& connection,
                       const Binding& binding)
    : id_(plan.id),
      code_name_(plan.code.name),
      token_(plan.options.shared ? plan.token().text() : ""),
      is_guest_(plan.is_guest),
      runs_lambdas_(plan.runs_lambdas),
      renews_(binding.renews),
      dispatcher_(connection->attendant(), plan.code.functions, plan.workers,
                  static_cast<std::size_t>(plan.options.max_queued), petitions(),
                  plan.options.shared),
      keeper_(std::make_unique<client::Keeper>(std::move(plan), connection, *loop_, dispatcher_,
                                               arena_)) {
  listener_ = keeper_.get();
  keeper_->wait_until_ready(binding.meanwhile);
  if (renews_) start_renewing();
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

std::uint16_t LeaseState::find_task(std::size_t enrolled) const {
  if (runs_lambdas_) return client::OwnProgram::get().function_of(enrolled);
  fail(ErrorCode::invalid_argument,
       "this lease runs {}, and a lambda needs one that runs this program. Leave out `code`",
       quote(code_name_));
}

const std::string& LeaseState::token() const {
  if (token_.empty())
    fail(ErrorCode::invalid_argument, "this lease has no token. Set `shared` in its options");
  return token_;
}

std::shared_ptr<void> LeaseState::keep_renewed() {
  start_renewing();
  return renewals_;
}

void LeaseState::start_renewing() {
  const std::lock_guard lock(renewer_mutex_);
  if (renewer_ || is_released_ || is_guest_) return;
  const auto has_work = [this] {
    return renewals_.use_count() > 1 ||
           (renews_ && (was_used_.exchange(false) || dispatcher_.has_work()));
  };
  renewer_.emplace(keeper_->term(),
                   client::Renewer::Levers{has_work, [this] { return time_left(); },
                                           [this](Duration more) { extend(more); }});
}

std::uint16_t LeaseState::find_function(std::string_view name) {
  if (runs_lambdas_) {
    fail(ErrorCode::unknown_function,
         "this lease runs the program's own lambdas. For a function by name, set `code`");
  }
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
  if (timeout >= shortest_timeout_.load()) return;
  const std::lock_guard lock(keeper_mutex_);
  shortest_timeout_ = std::min(timeout, shortest_timeout_.load());
  if (keeper_) keeper_->expect_timeout(timeout);
}

void LeaseState::release() noexcept {
  if (is_inherited()) return;
  {
    const std::lock_guard lock(renewer_mutex_);
    is_released_ = true;
    renewer_.reset();
  }
  const std::lock_guard lock(keeper_mutex_);
  keeper_.reset();
  loop_.reset();
}

}  // namespace detail

namespace {

template <class T>
T& present(const std::shared_ptr<T>& pointer, const char* what) {
  if (!pointer) fail(ErrorCode::invalid_argument, "this {} has been moved from", what);
  if (pointer->is_inherited())
    fail(ErrorCode::invalid_argument, "a forked child cannot use its parent's {}", what);
  return *pointer;
}

CallOptions vetted(CallOptions options, detail::LeaseState& lease) {
  if (options.timeout < 0s || options.retries < 0)
    fail(ErrorCode::invalid_argument, "timeout and retries must not be negative");
  options.timeout = std::min(options.timeout, kForever);
  if (options.timeout > 0s) lease.expect_timeout(options.timeout);
  return options;
}

}  // namespace

Client::Client() : connection_(detail::make_for_this_process<detail::Connection>()) {}

Lease detail::Core::lease(const Client& client, const LeaseOptions& options,
                          const Binding& binding) {
  present(client.connection_, "Client");
  return Lease(make_for_this_process<LeaseState>(
      binding.token.empty()
          ? client::Plan(options, binding)
          : client::Plan(client::Plan::AsGuest(), client::Token::parse(binding.token)),
      client.connection_, binding));
}

Lease Client::lease(const LeaseOptions& options) const {
  return detail::Core::lease(*this, options, {});
}

Lease Client::join(std::string_view token) const {
  return detail::Core::lease(*this, {}, {.token = std::string(token) + " "});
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

Function detail::Core::function(const Lease& lease, std::uint16_t number,
                                const CallOptions& options) {
  return {lease.state_, number, vetted(options, present(lease.state_, "Lease"))};
}

Function detail::Core::task(const Lease& lease, std::size_t enrolled, const CallOptions& options) {
  return function(lease, present(lease.state_, "Lease").find_task(enrolled), options);
}

Function detail::Core::with(const Function& function, const MapOptions& options) {
  const CallOptions& own = function.options_;
  return {function.lease_, function.number_,
          vetted({options.timeout != 0s ? options.timeout : own.timeout,
                  options.retries != 0 ? options.retries : own.retries, options.repeatable},
                 present(function.lease_, "Function"))};
}

const std::shared_ptr<detail::LeaseState>& detail::Core::state(const Lease& lease) {
  present(lease.state_, "Lease");
  return lease.state_;
}

Function Lease::function(std::string_view name, const CallOptions& options) const {
  return detail::Core::function(*this, present(state_, "Lease").find_function(name), options);
}

int Lease::ready_workers() const {
  return static_cast<int>(present(state_, "Lease").dispatcher().count_idle());
}

std::string Lease::token() const { return present(state_, "Lease").token(); }

std::chrono::nanoseconds Lease::time_left() const { return present(state_, "Lease").time_left(); }

void Lease::extend(std::chrono::nanoseconds more) const { present(state_, "Lease").extend(more); }

Buffer Lease::buffer(std::size_t size) const { return present(state_, "Lease").buffer(size); }

std::string Lease::id() const { return present(state_, "Lease").id(); }

std::vector<WorkerInfo> Lease::workers() const { return present(state_, "Lease").workers(); }

}  // namespace fallow
