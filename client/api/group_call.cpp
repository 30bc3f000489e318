// One function on every worker of a lease at once.
#include <thread>

#include "client/api/async_call.hpp"
#include "common/wire/limits.hpp"

namespace fallow::detail {
namespace {

/// How long a rank may go on, once its group has failed, before its worker is killed.
constexpr Duration kRankGrace = 2s;
/// However short the lease's `wait`, a worker that has died gets this long to be replaced.
constexpr Duration kReplacedWithin = 10s;
constexpr Duration kLookAround = 50ms;

using Meanwhile = std::function<void()>;

std::optional<Error> error_of(const Job& job) {
  if (!job.error) return {};
  try {
    std::rethrow_exception(job.error);
  } catch (const Error& error) {
    return error;
  }
}

/// One try. Its calls have all ended by the time that it is destroyed.
class Rally : Pinned {
 public:
  Rally(std::shared_ptr<LeaseState> lease,
        std::shared_ptr<const client::Roster::Formation> formation)
      : lease_(std::move(lease)),
        dispatcher_(lease_->dispatcher()),
        roster_(lease_->roster()),
        formation_(std::move(formation)) {}

  ~Rally() {
    for (std::size_t rank = jobs_.size(); rank < ranks().size(); ++rank)
      dispatcher_.reserve(ranks()[rank]->seat, false);
    if (landed_ < jobs_.size()) cancel();
  }

  /// No rank starts until all can, so that none spends its timeout behind another's earlier call.
  void start(const std::function<std::unique_ptr<Job>()>& make_job, const Meanwhile& meanwhile) {
    for (const client::PartyPtr& rank : ranks()) dispatcher_.reserve(rank->seat, true);
    const auto is_free = [this](const client::PartyPtr& rank) {
      return dispatcher_.is_kept(rank->seat);
    };
    if (!await([&] { return std::ranges::all_of(ranks(), is_free); }, meanwhile)) return;
    for (const client::PartyPtr& rank : ranks()) {
      auto job = make_job();
      job->standing = {formation_->epoch, static_cast<std::uint16_t>(jobs_.size()),
                       static_cast<std::uint16_t>(ranks().size())};
      job->report_to(tray_, jobs_.size());
      bool has_started = false;
      if (!await(
              [&] {
                return has_started =
                           has_started || dispatcher_.start_at(rank->seat, rank->tenant, *job);
              },
              meanwhile))
        return;
      jobs_.push_back(std::move(job));
    }
  }

  void finish(const Meanwhile& meanwhile) {
    std::vector<std::uint64_t> tags;
    for (Time give_up = Time::max(); landed_ < jobs_.size();) {
      const bool has_news = runtime::Dispatcher::await(
          std::array{&dispatcher_}, [this] { return tray_->is_filled(); },
          [this](Duration most) { tray_->park(most); }, Clock::now() + kLookAround);
      if (!has_news && meanwhile) meanwhile();
      tray_->take(tags);
      landed_ += tags.size();
      for (const std::uint64_t rank : tags) {
        const bool has_failed = jobs_[rank]->error || jobs_[rank]->has_quit;
        if (has_failed) failed_.push_back(jobs_[rank].get());
        has_failed ? roster_.disband() : roster_.note_return();
      }
      if (give_up == Time::max() && roster_.is_disbanded()) give_up = Clock::now() + kRankGrace;
      if (give_up != Time::max() && Clock::now() >= give_up) cancel();
    }
  }

  [[nodiscard]] bool has_begun() const { return !jobs_.empty(); }

  /// Throws the failure that the others follow from.
  GroupReplies conclude() {
    std::optional<Error> echo;
    // A rank may well abort or exit when an operation fails, so the earliest comes first.
    std::vector<const Job*> in_order = failed_;
    for (const auto& job : jobs_) in_order.push_back(job.get());
    for (const Job* job : in_order) {
      if (job->has_quit) return replies(job->standing.rank);
      const auto error = error_of(*job);
      if (!error) continue;
      if (error->code() != ErrorCode::cancelled && error->code() != ErrorCode::node_lost)
        throw Error(*error);
      if (!echo || (echo->code() == ErrorCode::cancelled && error->code() != ErrorCode::cancelled))
        echo = error;
    }
    if (!echo && jobs_.size() == ranks().size()) return replies({});
    const auto mishap = roster_.mishap();
    if (mishap && (!echo || mishap->code() != ErrorCode::cancelled))
      fail(mishap->code(), "the group call failed: {}", mishap->what());
    throw Error(echo.value());
  }

 private:
  [[nodiscard]] const std::vector<client::PartyPtr>& ranks() const { return formation_->ranks; }

  /// Returns false if a member goes first.
  bool await(const std::function<bool()>& is_over, const Meanwhile& meanwhile) {
    const auto nap = [](Duration /*most*/) { std::this_thread::sleep_for(200us); };
    while (!runtime::Dispatcher::await(std::array{&dispatcher_}, is_over, nap,
                                       Clock::now() + kLookAround)) {
      if (roster_.is_disbanded()) return false;
      if (meanwhile) meanwhile();
    }
    return true;
  }

  void cancel() {
    roster_.disband();
    std::vector<runtime::Call*> calls;
    for (const auto& job : jobs_) calls.push_back(job.get());
    dispatcher_.cancel(calls);
    landed_ = jobs_.size();
  }

  GroupReplies replies(std::optional<std::size_t> quitter) {
    GroupReplies all{.quitter = quitter};
    all.ranks.reserve(jobs_.size());
    for (auto& job : jobs_) all.ranks.push_back(Core::pending(job.release()));
    return all;
  }

  std::shared_ptr<LeaseState> lease_;
  runtime::Dispatcher& dispatcher_;
  client::Roster& roster_;
  std::shared_ptr<const client::Roster::Formation> formation_;
  std::shared_ptr<runtime::Tray> tray_ = std::make_shared<runtime::Tray>();
  std::vector<std::unique_ptr<Job>> jobs_;  ///< Those that have started, by rank.
  std::size_t landed_ = 0;
  std::vector<const Job*> failed_;  ///< As they were heard of.
};

std::shared_ptr<const client::Roster::Formation> await_formation(LeaseState& lease, Duration wait,
                                                                 const Meanwhile& meanwhile) {
  for (const Time began = Clock::now();; std::this_thread::sleep_for(1ms)) {
    if (auto formation = lease.roster().form()) return formation;
    if (meanwhile) meanwhile();
    if (Clock::now() - began < wait) continue;
    fail(ErrorCode::no_capacity,
         "a group call needs every worker of its lease, and after {} it has {} of {}. Lease fewer, "
         "or wait longer",
         format_duration(wait), lease.roster().count_present(), lease.options().workers);
  }
}

void check_group(const LeaseState& lease, const Parcel& parcel) {
  const LeaseOptions& options = lease.options();
  if (options.shared)
    fail(ErrorCode::invalid_argument,
         "a shared lease takes no group calls. Give the group its own");
  if (options.workers > limits::kRanks)
    fail(ErrorCode::limit_exceeded, "a group has at most {} ranks, and the lease has {} workers",
         limits::kRanks, options.workers);
  if (std::ranges::any_of(parcel.loans, &Loan::is_writable))
    fail(ErrorCode::invalid_argument,
         "the ranks of a group call cannot all write to one span. Pass a span of const, and return "
         "each rank's part");
}

}  // namespace

GroupReplies Core::call_group(const Function& function, const Parcel& parcel,
                              const Meanwhile& meanwhile) {
  dispatcher_of(function.lease_);
  LeaseState& lease = *function.lease_;
  check_group(lease, parcel);
  std::unique_lock turn(lease.group_turn(), std::defer_lock);
  while (!turn.try_lock_until(std::chrono::system_clock::now() + kLookAround)) {
    if (meanwhile) meanwhile();
  }
  // Once, or it would be staged for each rank.
  const Buffer input = parcel.loans.empty() ? lease.reachable_copy(parcel.bytes) : Buffer();
  const auto make_job = [&] {
    lease.note_call();
    // Each has tickets of its own written into its input.
    Parcel own{.bytes = input.empty() ? parcel.bytes : input,
               .is_borrowed = parcel.loans.empty(),
               .loans = parcel.loans};
    return std::make_unique<Job>(function.lease_, function.number_, own, function.options_);
  };

  const runtime::Policy policy = policy_of(function.options_);
  Duration wait = std::max(lease.options().wait, kReplacedWithin);
  for (int failed_tries = 0;;) {
    Rally rally(function.lease_, await_formation(lease, wait, meanwhile));
    rally.start(make_job, meanwhile);
    rally.finish(meanwhile);
    try {
      if (rally.has_begun()) return rally.conclude();
    } catch (const Error& error) {
      constexpr std::array kLosses{ErrorCode::worker_crashed, ErrorCode::node_lost,
                                   ErrorCode::timed_out, ErrorCode::out_of_memory};
      // A function may fail with these codes too, and would again.
      const auto mishap = lease.roster().mishap();
      if (!mishap || mishap->code() != error.code()) throw;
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
  for (const Pending& rank : detail::Core::call_group(*this, {.bytes = in}).all())
    replies.push_back(detail::Core::take_reply(rank));
  return replies;
}

}  // namespace fallow
