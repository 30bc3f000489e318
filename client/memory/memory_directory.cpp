#include "client/memory/memory_directory.hpp"

namespace fallow::client {
namespace {

wire::Abort memory_abort(const Error& why) {
  return {wire::kOfMemory, why.code(), std::string(why.what()).substr(0, wire::kLongestRemark)};
}

}  // namespace

void Depot::open(std::size_t parts) {
  const std::lock_guard lock(mutex_);
  check();
  if (stores_.size() != parts)
    fail(ErrorCode::node_lost, "a part of the memory was lost at once. Ask again");
  std::ranges::sort(stores_, {}, &Party::number);
  is_open_ = true;
}

void Depot::serve(const PartyPtr& user, const wire::WorkerNote& note) {
  const std::lock_guard lock(mutex_);
  if (std::holds_alternative<wire::WantLayout>(note)) {
    matchmaker_.forget(user);  // It is starting afresh.
    gone_ ? user->deliver(memory_abort(*gone_)) : void(users_.insert(user));
    return user->deliver(layout_);
  }
  const auto* wish = std::get_if<wire::Wish>(&note);
  if (gone_ || wish == nullptr || wish->other >= stores_.size())
    return matchmaker_.hear(user, note);
  matchmaker_.arrange(
      wire::kOfMemory, {user}, {stores_[wish->other], wish->other}, [user](const Error& why) {
        user->deliver(memory_abort(
            make_error(why.code(), "the leased memory cannot be reached, as {}", why.what())));
      });
}

void Depot::forget(const PartyPtr& user) {
  const std::lock_guard lock(mutex_);
  users_.erase(user);
  matchmaker_.forget(user);
}

std::optional<Time> Depot::await_notice(Time deadline) {
  std::unique_lock lock(mutex_);
  noticed_.wait_until(lock, deadline, [this] { return goes_at_.has_value(); });
  return goes_at_;
}

void Depot::arrive(const PartyPtr& store) {
  const std::lock_guard lock(mutex_);
  if (!is_open_) stores_.push_back(store);
}

void Depot::leave(const PartyPtr& store, const Error& why) {
  const std::lock_guard lock(mutex_);
  if (is_open_) return close(make_error(why.code(), "on {}, {}", store->node, why.what()));
  std::erase(stores_, store);
}

void Depot::hear(const PartyPtr& store, const wire::WorkerNote& note) {
  const std::lock_guard lock(mutex_);
  matchmaker_.hear(store, note);
}

void Depot::warn(Time when) {
  const std::lock_guard lock(mutex_);
  goes_at_ = std::min(when, goes_at_.value_or(when));
  noticed_.notify_all();
}

void Depot::end(const Error& why) {
  const std::lock_guard lock(mutex_);
  close(why);
}

void Depot::close(const Error& why) {
  if (gone_) return;
  // Any other code would seem to be about the function that reads it.
  const bool is_planned =
      why.code() == ErrorCode::reclaimed || why.code() == ErrorCode::lease_ended;
  gone_ = make_error(is_planned || !is_open_ ? why.code() : ErrorCode::node_lost,
                     "the leased memory has gone: {}", why.what());
  is_gone_.store(true, std::memory_order_release);
  goes_at_ = Clock::now();
  noticed_.notify_all();
  matchmaker_.clear();
  for (const PartyPtr& user : std::exchange(users_, {})) user->deliver(memory_abort(*gone_));
}

}  // namespace fallow::client
