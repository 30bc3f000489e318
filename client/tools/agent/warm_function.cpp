#include "client/tools/agent/warm_function.hpp"

#include <fallow/future.hpp>

#include "client/api/async_call.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

constexpr Duration kGrowAfter = 2ms;
constexpr Duration kShortAfter = 200ms;
constexpr Duration kKeepExtraFor = 10s;
constexpr Duration kLookEvery = 50ms;

}  // namespace

Deployed::~Deployed() {
  if (is_replaced) remove_tree(path);
}

WarmFunction::WarmFunction(std::shared_ptr<const Deployed> deployed, const Cluster& cluster,
                           std::function<void()> on_short)
    : deployed_(std::move(deployed)),
      inheritance_(deployed_->deployment.surroundings),
      on_short_(std::move(on_short)),
      places_(random_number() / 2) {
  cluster.put_into(inheritance_.environment);
  if (deployed_->deployment.function.empty()) python_.emplace(deployed_->path);
}

WarmFunction::~WarmFunction() {
  if (grower_.joinable()) grower_.join();
}

WarmFunction::UnitPtr WarmFunction::lease_unit(int size, Duration wait,
                                               const Meanwhile& meanwhile) const {
  const Deployment& deployment = deployed_->deployment;
  LeaseOptions options = deployment.setup.lease;
  options.workers = size;
  options.min_workers = 1;
  options.wait = wait;
  detail::Binding binding = python_ ? python_->binding() : detail::Binding();
  if (!python_) binding.code_copy = client::copy_of_code(options.code, deployed_->path);
  binding.renews = true;
  binding.meanwhile = meanwhile;
  binding.inheritance = inheritance_;
  const Client client = detail::LeaseAccess::client(std::make_shared<detail::Connection>(
      client::Settings::find(kSiteConfigFolder, user_config_folder(), inheritance_.environment)));
  Lease lease = detail::LeaseAccess::lease(client, options, binding);
  Function function = python_ ? detail::LeaseAccess::function(lease, 0, deployment.setup.call)
                              : lease.function(deployment.function, deployment.setup.call);
  return std::make_shared<Unit>(Unit{std::move(lease), std::move(function), size});
}

void WarmFunction::try_out(const Meanwhile& meanwhile) {
  for (const bool is_last : {false, true}) {
    try {
      // The lease keeps its wait for whenever it has no worker, so calls get another.
      lease_unit(1, kShortAfter, meanwhile);
      return;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_capacity) throw;
      if (!is_last) on_short_();
    }
  }
}

void WarmFunction::grow(int size, bool is_first) {
  const Time began = Clock::now();
  const auto meanwhile = [&] {
    if (is_first && Clock::now() > began + kShortAfter) on_short_();
    const Lock lock(mutex_);
    if (waiting_.empty()) fail(ErrorCode::cancelled, "no call waits any longer");
  };
  UnitPtr unit;
  std::optional<Error> failure;
  try {
    unit = lease_unit(size, deployed_->deployment.setup.lease.wait, meanwhile);
  } catch (const std::exception& error) {
    failure = as_error(error);
  }
  const Lock lock(mutex_);
  is_growing_ = false;
  if (unit) units_.push_back(unit);
  if (failure && failure->code() != ErrorCode::cancelled) {
    next_growth_ = Clock::now() + 1s;
    if (units_.empty()) failure_.emplace(Clock::now(), *failure);
  }
  for (std::condition_variable* turn : waiting_) turn->notify_one();
}

void WarmFunction::grow_if_due(Duration waited) {
  int room = deployed_->deployment.setup.lease.workers;
  for (const UnitPtr& unit : units_) room -= unit->size;
  if (is_growing_ || room <= 0 ||
      (!units_.empty() && (waited < kGrowAfter || Clock::now() < next_growth_)))
    return;
  if (grower_.joinable()) grower_.join();
  const int size = std::min(room, static_cast<int>(waiting_.size()));
  grower_ = start_thread("fallow-grow",
                         [this, size, is_first = units_.empty()] { grow(size, is_first); });
  is_growing_ = true;
}

WarmFunction::UnitPtr WarmFunction::take_free_unit() {
  for (const UnitPtr& unit : units_) {
    // One with no call and no worker gets this one, which it runs or fails for the right reason.
    const bool is_free =
        unit->lease.ready_workers() > 0 || (unit->calls == 0 && unit->lease.workers().empty());
    if (unit->calls == unit->size || !is_free) continue;
    ++unit->calls;
    return unit;
  }
  return nullptr;
}

WarmFunction::UnitPtr WarmFunction::await_unit(const Meanwhile& meanwhile) {
  Lock lock(mutex_);
  if (UnitPtr unit = waiting_.empty() ? take_free_unit() : nullptr) return unit;
  std::condition_variable turn;
  const auto place = waiting_.insert(waiting_.end(), &turn);
  const auto leave = [&] {
    waiting_.erase(place);
    if (!waiting_.empty()) waiting_.front()->notify_one();
  };
  try {
    for (const Time began = Clock::now();;) {
      const bool is_first = place == waiting_.begin();
      if (UnitPtr unit = is_first ? take_free_unit() : nullptr) {
        leave();
        return unit;
      }
      if (failure_ && failure_->first > began) throw Error(failure_->second);
      const Duration waited = Clock::now() - began;
      if (is_first) grow_if_due(waited);
      turn.wait_for(lock, is_first ? std::clamp(waited / 4, kGrowAfter, kLookEvery) : kLookEvery);
      lock.unlock();
      meanwhile();
      lock.lock();
    }
  } catch (...) {
    if (!lock) lock.lock();
    leave();
    throw;
  }
}

void WarmFunction::give_back(const UnitPtr& unit, bool has_ended) {
  const Lock lock(mutex_);
  --unit->calls;
  unit->last_used = Clock::now();
  if (has_ended) units_.remove(unit);
  if (!waiting_.empty()) waiting_.front()->notify_one();
}

Payload WarmFunction::call_on(const Unit& unit, Format format, std::string_view input,
                              const Meanwhile& meanwhile, bool& was_refused) {
  std::string room;
  detail::CallInput call_input{.bytes = std::as_bytes(std::span(input))};
  if (python_) {
    wire::Encoder ending;
    ending(format, ++places_, std::uint64_t{input.size()});
    call_input = python_->input(0, room, std::string(input).append(ending.take()));
  }
  call_input.is_borrowed = true;
  const Future<Buffer> call(detail::CallAccess::start(unit.function, call_input));
  while (!call.wait_for(kLookEvery)) meanwhile();
  was_refused = detail::CallAccess::async_call(call)->was_refused;
  const auto bytes = detail::CallAccess::reply(call);
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.size() > limits::kNamedPayload)
    fail(ErrorCode::reply_too_large, "the reply has {}, and the limit is {}. Write it to a file",
         format_bytes(text.size()), format_bytes(limits::kNamedPayload));
  if (!python_) return {Format::bytes, std::string(text)};
  const StoredReply reply(text);
  if (reply.format == Format::failure && format != Format::pickle)
    fail(ErrorCode::function_threw, "{}", printable(reply.failure, "\n"));
  if (reply.format == Format::other)
    fail(ErrorCode::invalid_argument, "{}", printable(reply.failure));
  return {reply.format, std::string(reply.bytes), deployed_->deployment.folder};
}

Payload WarmFunction::call(Format format, std::string_view input, const Meanwhile& meanwhile) {
  if (format == (python_ ? Format::native : Format::pickle)) return {Format::other};
  for (;;) {
    const UnitPtr unit = await_unit(meanwhile);
    bool was_refused = false;
    try {
      Payload reply = call_on(*unit, format, input, meanwhile, was_refused);
      give_back(unit, false);
      return reply;
    } catch (const std::exception& failure) {
      const ErrorCode code = as_error(failure).code();
      give_back(unit, was_refused || code == ErrorCode::lease_ended);
      // A call that was refused has not run.
      if (!was_refused || code == ErrorCode::no_capacity) throw;
    }
  }
}

void WarmFunction::release_idle(bool at_once) {
  std::list<UnitPtr> released;  // They go after the lock.
  const Lock lock(mutex_);
  const Duration longest = at_once ? 0s : deployed_->deployment.keep_warm;
  for (auto each = units_.begin(); each != units_.end() && waiting_.empty();) {
    const Duration time = each == units_.begin() ? longest : std::min(longest, kKeepExtraFor);
    const auto unit = each++;
    if ((*unit)->calls == 0 && Clock::now() >= (*unit)->last_used + time)
      released.splice(released.end(), units_, unit);
  }
}

std::uint64_t WarmFunction::count_workers() {
  const Lock lock(mutex_);
  std::uint64_t count = 0;
  for (const UnitPtr& unit : units_) count += unit->lease.workers().size();
  return count;
}

}  // namespace fallow::agent
