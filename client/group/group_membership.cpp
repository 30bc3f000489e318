#include "client/group/group_membership.hpp"

namespace fallow::client {

std::shared_ptr<const Roster::Formation> Roster::form() {
  const std::lock_guard lock(mutex_);
  if (ended_) throw Error(ended_->code(), ended_->what());
  vigil_.reset();
  has_returned_ = false;
  if (!is_disbanded_) return formation_;
  if (present_.size() < workers_) return nullptr;
  formation_ = std::make_shared<Formation>(Formation{formation_->epoch + 1, {}});
  ranks_.clear();
  for (const auto& [number, worker] : present_) {
    ranks_[worker] = static_cast<std::uint32_t>(formation_->ranks.size());
    formation_->ranks.push_back(worker);
  }
  linked_.clear();
  matchmaker_.clear();
  mishap_.reset();
  is_disbanded_ = false;
  return formation_;
}

std::size_t Roster::count_present() {
  const std::lock_guard lock(mutex_);
  return present_.size();
}

void Roster::disband() {
  const std::lock_guard lock(mutex_);
  tell_ranks("another rank has failed, or the call was cancelled");
}

void Roster::tell_ranks(const std::string& why) {
  if (is_disbanded_.exchange(true)) return;
  // The cause is for the caller to hear once, and not from every rank.
  const wire::Abort abort{formation_->epoch, ErrorCode::cancelled,
                          why.substr(0, wire::kLongestRemark)};
  for (const PartyPtr& rank : formation_->ranks) rank->deliver(abort);
}

std::optional<Error> Roster::mishap() {
  const std::lock_guard lock(mutex_);
  if (!mishap_) return {};
  return Error(mishap_->code(), mishap_->what());
}

void Roster::on_mishap(const Error& why) {
  if (!mishap_) mishap_ = Error(why.code(), why.what());
  tell_ranks(why.what());
}

void Roster::attach(std::shared_ptr<Depot> depot) {
  const std::lock_guard lock(mutex_);
  if (ended_) throw Error(ended_->code(), ended_->what());
  depot->check();
  if (depot_ && depot_ != depot && !depot_->is_gone())
    fail(ErrorCode::invalid_argument, "the lease has memory attached already. Release that first");
  depot_ = std::move(depot);
}

void Roster::arrive(const PartyPtr& worker) {
  const std::lock_guard lock(mutex_);
  present_[worker->number] = worker;
}

void Roster::leave(const PartyPtr& worker, const Error& why) {
  const std::lock_guard lock(mutex_);
  present_.erase(worker->number);
  if (depot_) depot_->forget(worker);
  if (const auto rank = ranks_.find(worker); rank != ranks_.end())
    on_mishap(make_error(why.code(), "rank {} on {} was lost: {}", rank->second, worker->node,
                         why.what()));
}

void Roster::end(const Error& why) {
  const std::lock_guard lock(mutex_);
  if (!ended_) ended_ = Error(why.code(), why.what());
}

void Roster::hear(const PartyPtr& worker, const wire::WorkerNote& note) {
  const std::lock_guard lock(mutex_);
  const auto* wish = std::get_if<wire::Wish>(&note);
  if (depot_ && (wish == nullptr || wish->epoch == wire::kOfMemory)) depot_->serve(worker, note);
  if (!depot_ && std::holds_alternative<wire::WantLayout>(note)) worker->deliver(wire::Layout());

  const auto rank = ranks_.find(worker);
  if (is_disbanded_ || rank == ranks_.end()) return;
  matchmaker_.hear(worker, note);
  if (wish != nullptr && wish->epoch == formation_->epoch) on_wish(rank->second, wish->other);
  const auto* stuck = std::get_if<wire::Stuck>(&note);
  if (stuck == nullptr || stuck->epoch != formation_->epoch) return;
  if (!vigil_) vigil_.emplace(workers_);
  if (has_returned_) vigil_->on_return(Clock::now());
  if (const auto verdict = vigil_->on(rank->second, *stuck, Clock::now())) on_mishap(*verdict);
}

/// The one that asked dials: it is most likely waiting, and so quick to answer the other's offer.
void Roster::on_wish(std::uint32_t rank, std::uint32_t other) {
  const std::vector<PartyPtr>& ranks = formation_->ranks;
  if (other >= ranks.size() || other == rank || !linked_.insert(std::minmax(rank, other)).second)
    return;
  matchmaker_.arrange(
      formation_->epoch, {ranks[rank], rank}, {ranks[other], other}, [=, this](const Error& why) {
        on_mishap(
            make_error(why.code(), "rank {} cannot reach rank {}, as {}", rank, other, why.what()));
      });
}

}  // namespace fallow::client
