// One function on every worker of a lease at once.
#include <thread>

#include "client/api/async_call.hpp"
#include "client/call/checkpoints.hpp"
#include "common/wire/limits.hpp"

namespace fallow::detail {
namespace {

/// How long a rank may go on, once its group has failed, before its worker is killed.
constexpr Duration kRankGrace = 2s;
/// However short the lease's `wait`, a worker that has died gets this long to be replaced.
constexpr Duration kReplacedWithin = 10s;
constexpr Duration kLookAround = 50ms;

using Meanwhile = std::function<void()>;
using CheckpointsByRank = std::vector<std::shared_ptr<client::Checkpoints>>;

/// Leaves each rank with the last checkpoint that all have saved. If one cannot go on, none does.
void align(CheckpointsByRank& ranks) {
  if (std::ranges::any_of(ranks, [](const auto& rank) { return rank && rank->has_dropped_one(); }))
    std::ranges::for_each(ranks, [](auto& rank) { rank = rank ? rank->history_alone() : nullptr; });
  const auto commits = [](const auto& rank) { return rank ? rank->commits() : 0; };
  const std::uint64_t fewest = commits(std::ranges::min(ranks, {}, commits));
  for (const auto& rank : ranks) {
    if (commits(rank) > fewest) rank->undo_commit();
    if (rank) rank->state_relay.reset();
  }
}

std::optional<Error> error_of(const AsyncCall& async_call) {
  if (!async_call.error) return {};
  try {
    std::rethrow_exception(async_call.error);
  } catch (const Error& error) {
    return error;
  }
}

/// One try. Its calls have all ended by the time that it is destroyed.
class GroupAttempt : NonMovable {
 public:
  GroupAttempt(std::shared_ptr<LeaseHandle> lease,
               std::shared_ptr<const client::GroupMembership::Formation> formation,
               CheckpointsByRank& checkpoints)
      : lease_(std::move(lease)),
        dispatcher_(lease_->dispatcher()),
        membership_(lease_->membership()),
        formation_(std::move(formation)),
        checkpoints_(checkpoints) {
    checkpoints_.resize(ranks().size());
    align(checkpoints_);
  }

  ~GroupAttempt() {
    for (std::size_t rank = async_calls_.size(); rank < ranks().size(); ++rank)
      dispatcher_.reserve(ranks()[rank]->worker_slot, false);
    if (completed_ < async_calls_.size()) cancel();
  }

  /// No rank starts until all can, so that none spends its timeout behind another's earlier call.
  void start(const std::function<std::unique_ptr<AsyncCall>()>& make_call,
             const Meanwhile& meanwhile) {
    for (const client::EndpointPtr& rank : ranks()) dispatcher_.reserve(rank->worker_slot, true);
    const auto is_free = [this](const client::EndpointPtr& rank) {
      return dispatcher_.is_kept(rank->worker_slot);
    };
    if (!await([&] { return std::ranges::all_of(ranks(), is_free); }, meanwhile)) return;
    for (const client::EndpointPtr& rank : ranks()) {
      auto async_call = make_call();
      async_call->position = {formation_->epoch, static_cast<std::uint16_t>(async_calls_.size()),
                              static_cast<std::uint16_t>(ranks().size())};
      async_call->checkpoints = checkpoints_[async_calls_.size()];
      async_call->completion.subscribe(completions_, async_calls_.size());
      bool has_started = false;
      if (!await(
              [&] {
                return has_started =
                           has_started ||
                           dispatcher_.start_at(rank->worker_slot, rank->worker_id, *async_call);
              },
              meanwhile))
        return;
      async_calls_.push_back(std::move(async_call));
    }
  }

  void finish(const Meanwhile& meanwhile) {
    std::vector<std::uint64_t> tags;
    for (Time give_up = Time::max(); completed_ < async_calls_.size();) {
      const bool has_news = dispatcher_.await(*completions_, Clock::now() + kLookAround);
      if (!has_news && meanwhile) meanwhile();
      completions_->take(tags);
      completed_ += tags.size();
      for (const std::uint64_t rank : tags) {
        const bool has_failed = async_calls_[rank]->error || async_calls_[rank]->has_quit;
        if (has_failed) failed_.push_back(async_calls_[rank].get());
        has_failed ? membership_.abort() : membership_.on_rank_returned();
      }
      if (give_up == Time::max() && membership_.is_aborted()) give_up = Clock::now() + kRankGrace;
      if (give_up != Time::max() && Clock::now() >= give_up) cancel();
    }
    for (std::size_t rank = 0; rank < async_calls_.size(); ++rank)
      checkpoints_[rank] = std::move(async_calls_[rank]->checkpoints);
  }

  [[nodiscard]] bool has_begun() const { return !async_calls_.empty(); }

  /// Throws the failure that the others follow from.
  GroupReplies conclude() {
    std::optional<Error> echo;
    // A rank may well abort or exit when an operation fails, so the earliest comes first.
    std::vector<const AsyncCall*> in_order = failed_;
    // A lost rank's call ends only once its channel is fenced, and the others are told at once.
    if (const auto lost = membership_.first_lost(); lost && *lost < async_calls_.size())
      in_order.insert(in_order.begin(), async_calls_[*lost].get());
    for (const auto& async_call : async_calls_) in_order.push_back(async_call.get());
    for (const AsyncCall* async_call : in_order) {
      if (async_call->has_quit) return replies(async_call->position.rank);
      const auto error = error_of(*async_call);
      if (!error) continue;
      if (error->code() != ErrorCode::cancelled && error->code() != ErrorCode::node_lost)
        std::rethrow_exception(async_call->error);
      if (!echo || (echo->code() == ErrorCode::cancelled && error->code() != ErrorCode::cancelled))
        echo = error;
    }
    if (!echo && async_calls_.size() == ranks().size()) return replies({});
    const auto failure = membership_.failure();
    if (failure && (!echo || failure->code() != ErrorCode::cancelled))
      fail(failure->code(), "the group call failed: {}", failure->what());
    throw Error(echo.value());
  }

 private:
  [[nodiscard]] const std::vector<client::EndpointPtr>& ranks() const { return formation_->ranks; }

  /// Returns false if a member goes first.
  bool await(const std::function<bool()>& is_over, const Meanwhile& meanwhile) {
    const auto nap = [](Duration /*most*/) { std::this_thread::sleep_for(200us); };
    while (!client::Dispatcher::await(std::array{&dispatcher_}, is_over, nap,
                                      Clock::now() + kLookAround)) {
      if (membership_.is_aborted()) return false;
      if (meanwhile) meanwhile();
    }
    return true;
  }

  void cancel() {
    membership_.abort();
    std::vector<client::Call*> calls;
    for (const auto& async_call : async_calls_) calls.push_back(async_call.get());
    dispatcher_.cancel(calls);
    completed_ = async_calls_.size();
  }

  GroupReplies replies(std::optional<std::size_t> quitter) {
    GroupReplies all{.quitter = quitter};
    all.ranks.reserve(async_calls_.size());
    for (auto& async_call : async_calls_)
      all.ranks.push_back(CallAccess::pending(async_call.release()));
    return all;
  }

  std::shared_ptr<LeaseHandle> lease_;
  client::Dispatcher& dispatcher_;
  client::GroupMembership& membership_;
  std::shared_ptr<const client::GroupMembership::Formation> formation_;
  CheckpointsByRank& checkpoints_;  ///< They outlast it.
  std::shared_ptr<client::CompletionQueue> completions_ =
      std::make_shared<client::CompletionQueue>();
  std::vector<std::unique_ptr<AsyncCall>> async_calls_;  ///< Those that have started, by rank.
  std::size_t completed_ = 0;
  std::vector<const AsyncCall*> failed_;  ///< As they were heard of.
};

std::shared_ptr<const client::GroupMembership::Formation> await_formation(
    LeaseHandle& lease, Duration wait, const Meanwhile& meanwhile) {
  for (Time began = Clock::now();; std::this_thread::sleep_for(1ms)) {
    if (auto formation = lease.membership().form()) return formation;
    if (meanwhile) meanwhile();
    if (lease.is_short_for_share()) began = Clock::now();
    if (Clock::now() - began < wait) continue;
    fail(ErrorCode::no_capacity,
         "a group call needs every worker of its lease, and after {} it has {} of {}. Lease fewer, "
         "or wait longer",
         format_duration(wait), lease.membership().count_present(), lease.options().workers);
  }
}

void check_group(const LeaseHandle& lease, const CallInput& call_input) {
  const LeaseOptions& options = lease.options();
  if (options.shared)
    fail(ErrorCode::invalid_argument,
         "a shared lease takes no group calls. Give the group its own");
  if (options.workers > limits::kRanks)
    fail(ErrorCode::limit_exceeded, "a group has at most {} ranks, and the lease has {} workers",
         limits::kRanks, options.workers);
  if (std::ranges::any_of(call_input.borrowed_spans, &BorrowedSpan::is_writable))
    fail(ErrorCode::invalid_argument,
         "the ranks of a group call cannot all write to one span. Pass a span of const, and return "
         "each rank's part");
}

}  // namespace

GroupReplies CallAccess::call_group(const Function& function, const CallInput& call_input,
                                    const Meanwhile& meanwhile) {
  dispatcher_of(function.lease_);
  LeaseHandle& lease = *function.lease_;
  check_group(lease, call_input);
  std::unique_lock turn(lease.group_turn(), std::defer_lock);
  while (!turn.try_lock_until(std::chrono::system_clock::now() + kLookAround)) {
    if (meanwhile) meanwhile();
  }
  // Once, or it would be staged for each rank.
  const Buffer input =
      call_input.borrowed_spans.empty() ? lease.reachable_copy(call_input.bytes) : Buffer();
  const auto make_call = [&] {
    lease.mark_used();
    // Each has remote spans of its own written into its input.
    CallInput own{.bytes = input.empty() ? call_input.bytes : input,
                  .is_borrowed = call_input.borrowed_spans.empty(),
                  .borrowed_spans = call_input.borrowed_spans};
    return std::make_unique<AsyncCall>(function.lease_, function.number_, own, function.options_);
  };

  const client::CallPolicy policy = policy_of(function.options_);
  Duration wait = std::max(lease.options().wait, kReplacedWithin);
  CheckpointsByRank checkpoints;
  for (int failed_tries = 0;;) {
    GroupAttempt attempt(function.lease_, await_formation(lease, wait, meanwhile), checkpoints);
    attempt.start(make_call, meanwhile);
    attempt.finish(meanwhile);
    try {
      if (attempt.has_begun()) return attempt.conclude();
    } catch (const Error& error) {
      constexpr std::array kLosses{ErrorCode::worker_crashed, ErrorCode::node_lost,
                                   ErrorCode::timed_out, ErrorCode::out_of_memory};
      // A function may fail with these codes too, and would again.
      const auto failure = lease.membership().failure();
      if (!failure || failure->code() != error.code()) throw;
      if (error.code() == ErrorCode::reclaimed && policy.may_repeat()) {
        wait = kForever;
      } else if (std::ranges::count(kLosses, error.code()) == 0 ||
                 failed_tries++ >= policy.retries) {
        throw;
      }
    }
  }
}

std::vector<Pending> GroupReplies::all() && {
  if (quitter)
    fail(ErrorCode::group_mismatch, "rank {} dropped a request, and so left its group", *quitter);
  return std::move(ranks);
}

}  // namespace fallow::detail

namespace fallow {

std::vector<Buffer> Function::call_group(Input in) const {
  std::vector<Buffer> replies;
  for (const Pending& rank : detail::CallAccess::call_group(*this, {.bytes = in}).all())
    replies.push_back(detail::CallAccess::take_reply(rank));
  return replies;
}

}  // namespace fallow
