#include "client/lib/keeper.hpp"
#include "client/lib/lease_state.hpp"

namespace fallow {
namespace detail {

LeaseState::LeaseState(client::Plan plan, const std::shared_ptr<Connection>& connection)
    : id_(plan.id),
      code_name_(plan.code.name),
      dispatcher_(connection->attendant(), plan.code.functions, plan.workers,
                  static_cast<std::size_t>(plan.options.max_queued),
                  [this, mailbox = loop_->mailbox()](std::uint64_t tenant, const Error& why) {
                    mailbox->post([=, this] { listener_.load()->complain(tenant, why); });
                  }),
      keeper_(std::make_unique<client::Keeper>(std::move(plan), connection, *loop_, dispatcher_,
                                               arena_)) {
  listener_ = keeper_.get();
  keeper_->wait_until_ready();
}

LeaseState::~LeaseState() = default;

std::uint16_t LeaseState::find_function(std::string_view name) {
  return client::find_function(dispatcher_.catalog().names(), name, code_name_);
}

std::vector<WorkerInfo> LeaseState::workers() {
  const std::lock_guard lock(keeper_mutex_);
  return keeper_ ? keeper_->workers() : std::vector<WorkerInfo>();
}

void LeaseState::release() noexcept {
  if (getpid() != owner_) return;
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

Function Lease::function(std::string_view name) const {
  return {state_, present(state_, "Lease").find_function(name)};
}

Buffer Lease::buffer(std::size_t size) const { return present(state_, "Lease").buffer(size); }

std::string Lease::id() const { return present(state_, "Lease").id(); }

std::vector<WorkerInfo> Lease::workers() const { return present(state_, "Lease").workers(); }

}  // namespace fallow
