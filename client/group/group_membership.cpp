#include "client/group/group_membership.hpp"

namespace fallow::client {

std::shared_ptr<const GroupMembership::Formation> GroupMembership::form() {
  const std::lock_guard lock(mutex_);
  if (ended_) throw Error(ended_->code(), ended_->what());
  deadlock_detector_.reset();
  has_returned_ = false;
  if (!is_aborted_) return formation_;
  if (present_.size() < workers_) return nullptr;
  formation_ = std::make_shared<Formation>(Formation{formation_->epoch + 1, {}});
  ranks_.clear();
  for (const auto& [number, worker] : present_) {
    ranks_[worker] = static_cast<std::uint32_t>(formation_->ranks.size());
    formation_->ranks.push_back(worker);
  }
  linked_.clear();
  broker_.clear();
  failure_.reset();
  first_lost_.reset();
  is_aborted_ = false;
  return formation_;
}

std::size_t GroupMembership::count_present() {
  const std::lock_guard lock(mutex_);
  return present_.size();
}

void GroupMembership::abort() {
  const std::lock_guard lock(mutex_);
  tell_ranks("another rank has failed, or the call was cancelled");
}

void GroupMembership::tell_ranks(const std::string& why) {
  if (is_aborted_.exchange(true)) return;
  // The cause is for the caller to hear once, and not from every rank.
  const wire::Abort order{formation_->epoch, ErrorCode::cancelled,
                          why.substr(0, wire::kLongestSignalText)};
  for (const EndpointPtr& rank : formation_->ranks) rank->deliver(order);
}

std::optional<Error> GroupMembership::failure() {
  const std::lock_guard lock(mutex_);
  if (!failure_) return {};
  return Error(failure_->code(), failure_->what());
}

std::optional<std::uint32_t> GroupMembership::first_lost() {
  const std::lock_guard lock(mutex_);
  return first_lost_;
}

void GroupMembership::on_failure(const Error& why) {
  if (!failure_) failure_ = Error(why.code(), why.what());
  tell_ranks(why.what());
}

void GroupMembership::subscribe(WorkerDirectory& subscriber) {
  const std::lock_guard lock(mutex_);
  subscriber_ = &subscriber;
  for (const auto& [number, worker] : present_) subscriber.add(worker);
  for (const EndpointPtr& worker : paused_) subscriber.set_paused(worker, true);
  if (ended_) subscriber.end(*ended_);
}

void GroupMembership::set_paused(const EndpointPtr& worker, bool is_paused) {
  const std::lock_guard lock(mutex_);
  is_paused ? void(paused_.insert(worker)) : void(paused_.erase(worker));
  deadlock_detector_.reset();
  if (subscriber_ != nullptr) subscriber_->set_paused(worker, is_paused);
}

void GroupMembership::drop_awaited_objects(const EndpointPtr& worker) {
  const std::lock_guard lock(mutex_);
  if (subscriber_ != nullptr) subscriber_->drop_awaited_objects(worker);
}

KeptState GroupMembership::kept_by(const EndpointPtr& worker) {
  const std::lock_guard lock(mutex_);
  return subscriber_ != nullptr ? subscriber_->kept_by(worker) : KeptState();
}

void GroupMembership::attach(std::shared_ptr<MemoryDirectory> memory_directory) {
  const std::lock_guard lock(mutex_);
  if (ended_) throw Error(ended_->code(), ended_->what());
  memory_directory->check();
  if (memory_directory_ && memory_directory_ != memory_directory && !memory_directory_->is_gone())
    fail(ErrorCode::invalid_argument, "the lease has memory attached already. Release that first");
  memory_directory_ = std::move(memory_directory);
}

void GroupMembership::add(const EndpointPtr& worker) {
  const std::lock_guard lock(mutex_);
  present_[worker->number] = worker;
  if (subscriber_ != nullptr) subscriber_->add(worker);
}

void GroupMembership::remove(const EndpointPtr& worker, const Error& why) {
  const std::lock_guard lock(mutex_);
  paused_.erase(worker);
  present_.erase(worker->number);
  if (subscriber_ != nullptr) subscriber_->remove(worker, why);
  if (memory_directory_) memory_directory_->forget(worker);
  const auto rank = ranks_.find(worker);
  if (rank == ranks_.end()) return;
  if (!is_aborted_) first_lost_ = rank->second;
  on_failure(
      make_error(why.code(), "rank {} on {} was lost: {}", rank->second, worker->node, why.what()));
}

void GroupMembership::end(const Error& why) {
  const std::lock_guard lock(mutex_);
  if (!ended_) ended_ = Error(why.code(), why.what());
  if (subscriber_ != nullptr) subscriber_->end(why);
}

void GroupMembership::on_signal(const EndpointPtr& worker, const wire::WorkerSignal& signal) {
  const std::lock_guard lock(mutex_);
  if (subscriber_ != nullptr) subscriber_->on_signal(worker, signal);
  const auto* request = std::get_if<wire::LinkRequest>(&signal);
  if (memory_directory_ && (request == nullptr || request->epoch == wire::kOfMemory))
    memory_directory_->serve(worker, signal);
  if (!memory_directory_ && std::holds_alternative<wire::WantLayout>(signal))
    worker->deliver(wire::Layout());

  const auto rank = ranks_.find(worker);
  if (is_aborted_ || rank == ranks_.end()) return;
  broker_.on_signal(worker, signal);
  if (request != nullptr && request->epoch == formation_->epoch)
    on_link_request(rank->second, request->other);
  const auto* stuck = std::get_if<wire::Stuck>(&signal);
  if (stuck == nullptr || stuck->epoch != formation_->epoch) return;
  if (!paused_.empty()) return;  // Its silence is no sign of a lost frame.
  if (!deadlock_detector_) deadlock_detector_.emplace(workers_);
  if (has_returned_) deadlock_detector_->on_return(Clock::now());
  if (const auto deadlock = deadlock_detector_->on(rank->second, *stuck, Clock::now()))
    on_failure(*deadlock);
}

/// The one that asked dials: it is most likely waiting, and so quick to answer the other's offer.
void GroupMembership::on_link_request(std::uint32_t rank, std::uint32_t other) {
  const std::vector<EndpointPtr>& ranks = formation_->ranks;
  if (other >= ranks.size() || other == rank || !linked_.insert(std::minmax(rank, other)).second)
    return;
  broker_.arrange(
      formation_->epoch, {ranks[rank], rank}, {ranks[other], other}, [=, this](const Error& why) {
        on_failure(
            make_error(why.code(), "rank {} cannot reach rank {}, as {}", rank, other, why.what()));
      });
}

}  // namespace fallow::client
