#include "client/memory/memory_directory.hpp"

namespace fallow::client {
namespace {

wire::Abort memory_abort(const Error& why) {
  return {wire::kOfMemory, why.code(), std::string(why.what()).substr(0, wire::kLongestSignalText)};
}

}  // namespace

void MemoryDirectory::open(std::size_t parts) {
  const std::lock_guard lock(mutex_);
  check();
  if (stores_.size() != parts)
    fail(ErrorCode::node_lost, "a part of the memory was lost at once. Ask again");
  std::ranges::sort(stores_, {}, &WorkerEndpoint::number);
  is_open_ = true;
}

void MemoryDirectory::serve(const EndpointPtr& user, const wire::WorkerSignal& signal) {
  const std::lock_guard lock(mutex_);
  if (std::holds_alternative<wire::WantLayout>(signal)) {
    broker_.forget(user);  // It is starting afresh.
    gone_ ? user->deliver(memory_abort(*gone_)) : void(users_.insert(user));
    return user->deliver(layout_);
  }
  const auto* request = std::get_if<wire::LinkRequest>(&signal);
  if (gone_ || request == nullptr || request->other >= stores_.size())
    return broker_.on_signal(user, signal);
  broker_.arrange(
      wire::kOfMemory, {user}, {stores_[request->other], request->other}, [user](const Error& why) {
        user->deliver(memory_abort(
            make_error(why.code(), "the leased memory cannot be reached, as {}", why.what())));
      });
}

void MemoryDirectory::forget(const EndpointPtr& user) {
  const std::lock_guard lock(mutex_);
  users_.erase(user);
  broker_.forget(user);
}

std::optional<Time> MemoryDirectory::await_notice(Time deadline) {
  std::unique_lock lock(mutex_);
  noticed_.wait_until(lock, deadline, [this] { return goes_at_.has_value(); });
  return goes_at_;
}

void MemoryDirectory::add(const EndpointPtr& store) {
  const std::lock_guard lock(mutex_);
  if (!is_open_) stores_.push_back(store);
}

void MemoryDirectory::remove(const EndpointPtr& store, const Error& why) {
  const std::lock_guard lock(mutex_);
  if (is_open_) return close(make_error(why.code(), "on {}, {}", store->node, why.what()));
  std::erase(stores_, store);
}

void MemoryDirectory::on_signal(const EndpointPtr& store, const wire::WorkerSignal& signal) {
  const std::lock_guard lock(mutex_);
  broker_.on_signal(store, signal);
}

void MemoryDirectory::warn(Time when) {
  const std::lock_guard lock(mutex_);
  goes_at_ = std::min(when, goes_at_.value_or(when));
  noticed_.notify_all();
}

void MemoryDirectory::end(const Error& why) {
  const std::lock_guard lock(mutex_);
  close(why);
}

void MemoryDirectory::close(const Error& why) {
  if (gone_) return;
  // Any other code would seem to be about the function that reads it.
  const bool is_planned =
      why.code() == ErrorCode::reclaimed || why.code() == ErrorCode::lease_ended;
  gone_ = make_error(is_planned || !is_open_ ? why.code() : ErrorCode::node_lost,
                     "the leased memory has gone: {}", why.what());
  is_gone_.store(true, std::memory_order_release);
  goes_at_ = Clock::now();
  noticed_.notify_all();
  broker_.clear();
  for (const EndpointPtr& user : std::exchange(users_, {})) user->deliver(memory_abort(*gone_));
}

}  // namespace fallow::client
