#include "client/api/lease_handle.hpp"

#include "client/lease/keeper.hpp"

namespace fallow::detail {

LeaseState::LeaseState(client::Plan plan, const std::shared_ptr<Connection>& connection,
                       const Binding& binding, const std::shared_ptr<client::Depot>& depot)
    : id_(plan.id),
      options_{.workers = plan.options.workers,
               .wait = plan.options.wait,
               .shared = plan.options.shared},
      code_name_(plan.code.name),
      token_(plan.options.shared ? plan.token().text() : ""),
      is_guest_(plan.is_guest),
      program_(plan.runs_lambdas ? &client::OwnProgram::get() : nullptr),
      renews_(binding.renews),
      dispatcher_(connection->attendant(), plan.code.functions, plan.workers,
                  static_cast<std::size_t>(plan.options.max_queued), petitions(),
                  plan.options.shared),
      roster_(plan.workers),
      keeper_(std::make_unique<client::Keeper>(
          std::move(plan), connection, *loop_, dispatcher_,
          depot ? static_cast<client::Registry&>(*depot) : roster_, arena_)) {
  listener_ = keeper_.get();
  keeper_->wait_until_ready(binding.meanwhile);
  if (renews_) start_renewing();
}

LeaseState::~LeaseState() {
  release();
  if (!is_inherited()) arena_->close_file();
}

runtime::Dispatcher::Petitions LeaseState::petitions() {
  const auto mailbox = loop_->mailbox();
  return {[=, this](std::uint64_t tenant, const runtime::Complaint& complaint) {
            mailbox->post([=, this] { listener_.load()->complain(tenant, complaint); });
          },
          [=, this](std::uint64_t tenant, runtime::CallRange calls) {
            mailbox->post([=, this] { listener_.load()->recall(tenant, calls); });
          }};
}

Buffer LeaseState::reachable_copy(ByteView bytes) {
  if (bytes.size() <= transport::kGeometries[0].body_bytes() || arena_->find(bytes) != nullptr)
    return {};
  Buffer copy = buffer(bytes.size());
  std::ranges::copy(bytes, copy.data());
  return copy;
}

void LeaseState::refuse_task() const {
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
  if (program_ != nullptr) {
    fail(ErrorCode::unknown_function,
         "this lease runs the program's own lambdas. For a function by name, set `code`");
  }
  return client::find_function(dispatcher_.catalog().names(), name, code_name_);
}

std::vector<WorkerInfo> LeaseState::workers() {
  const std::lock_guard lock(keeper_mutex_);
  return keeper_ ? keeper_->workers() : std::vector<WorkerInfo>();
}

Milestones LeaseState::milestones() {
  const std::lock_guard lock(keeper_mutex_);
  return keeper_ ? keeper_->milestones() : Milestones();
}

void LeaseState::flush_output() {
  const std::lock_guard lock(keeper_mutex_);
  if (keeper_) keeper_->flush_output();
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
  arena_->trim();
}

}  // namespace fallow::detail
