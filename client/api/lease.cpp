#include "client/api/lease_handle.hpp"
#include "client/task/task_runner.hpp"

namespace fallow {
namespace {

using detail::present;

CallOptions checked(CallOptions options, detail::LeaseHandle& lease) {
  if (options.timeout < 0s || options.retries < 0)
    fail(ErrorCode::invalid_argument, "timeout and retries must not be negative");
  options.timeout = std::min(options.timeout, kForever);
  if (options.timeout > 0s) lease.expect_timeout(options.timeout);
  return options;
}

}  // namespace

Client::Client() : connection_(detail::make_for_this_process<detail::Connection>()) {
  raise_file_limit();  // Each worker takes a few descriptors.
}

Client detail::LeaseAccess::client(std::shared_ptr<Connection> connection) {
  return Client(std::move(connection));
}

Lease detail::LeaseAccess::lease(const Client& client, const LeaseOptions& options,
                                 const Binding& binding) {
  present(client.connection_, "Client");
  return Lease(make_for_this_process<LeaseHandle>(
      binding.token.empty()
          ? client::LeaseSpec(options, binding)
          : client::LeaseSpec(client::LeaseSpec::AsGuest(), client::Token::parse(binding.token)),
      client.connection_, binding));
}

Lease Client::lease(const LeaseOptions& options) const {
  return detail::LeaseAccess::lease(*this, options, {});
}

Lease Client::join(std::string_view token) const {
  return detail::LeaseAccess::lease(*this, {}, {.token = std::string(token) + " "});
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

Function detail::LeaseAccess::function(const Lease& lease, std::uint16_t number,
                                       const CallOptions& options) {
  return {lease.state_, number, checked(options, present(lease.state_, "Lease"))};
}

Function detail::LeaseAccess::task(const Lease& lease, std::size_t registered,
                                   const CallOptions& options) {
  return function(lease, present(lease.state_, "Lease").find_task(registered), options);
}

Function detail::LeaseAccess::with(const Function& function, const MapOptions& options) {
  const CallOptions& own = function.options_;
  return {function.lease_, function.number_,
          checked({options.timeout != 0s ? options.timeout : own.timeout,
                   options.retries != 0 ? options.retries : own.retries, options.repeatable},
                  present(function.lease_, "Function"))};
}

const std::shared_ptr<detail::LeaseHandle>& detail::LeaseAccess::state(const Lease& lease) {
  present(lease.state_, "Lease");
  return lease.state_;
}

std::shared_ptr<detail::OwnTaskGraph> detail::GraphAccess::graph(const Lease& lease) {
  const std::shared_ptr<LeaseHandle>& state = LeaseAccess::state(lease);
  return {state, &state->tasks()};
}

std::shared_ptr<detail::TaskGraph> detail::GraphAccess::graph_of_lambdas(const Lease& lease) {
  LeaseAccess::state(lease)->check_runs_lambdas();
  return graph(lease);
}

void detail::LeaseAccess::flush_output(const Function& function) {
  present(function.lease_, "Function").flush_output();
}

detail::Milestones detail::LeaseAccess::milestones(const Lease& lease) {
  return state(lease)->milestones();
}

Function Lease::function(std::string_view name, const CallOptions& options) const {
  return detail::LeaseAccess::function(*this, present(state_, "Lease").find_function(name),
                                       options);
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
