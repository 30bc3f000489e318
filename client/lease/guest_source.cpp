#include <random>

#include "client/lease/grant_source.hpp"
#include "common/base/fail.hpp"

namespace fallow::client {
namespace {

/// An owner asks again, and nodes find a manager that has restarted, within this.
constexpr Duration kMayBeUnknownFor = 10s;

class GuestSource final : public GrantSource {
 public:
  GuestSource(const LeaseSpec& spec, std::uint32_t seed) : spec_(spec), random_(seed) {}

  void on_begun(Duration limit, LeaseTerm& term, Time now) override {
    last_seen_ = now;
    // The executors end the lease, not we: its owner may have extended it by then.
    term.observe(now + limit);
    next_request_ = std::min(next_request_, now + std::max<Duration>(limit / 2, 500ms));
  }

  bool on_grant(const v1::LeaseEvent::Grant& grant, const LeaseStatus& status) override {
    // We may not have heard yet that the workers whose place it takes have gone.
    return grant.workers() > 0 && std::uint64_t{status.workers} + grant.workers() <= spec_.workers;
  }

  std::optional<Error> on_request_ended(const std::optional<Error>& error,
                                        const LeaseStatus& status, Time now) override {
    has_asked_ = true;
    if (error) {
      const bool is_gone = error->code() == ErrorCode::lease_ended && status.grants == 0 &&
                           now > last_seen_ + kMayBeUnknownFor;
      // Many ranks that join at once run into the daemons' limits on a user's requests.
      const bool may_return = error->retry() == Error::Retry::later && now < status.waits_until;
      if (is_gone || (!status.ends && !may_return)) return error;
      shortage_ = error->what();
    }
    if (!error && status.workers >= spec_.workers) return {};
    if (shortage_.empty()) shortage_ = "its owner waits for cores";
    if (status.grants > 0) last_seen_ = now;
    retry(now);
    return {};
  }

  std::optional<Error> on_grant_failed(const std::string& node, const Error& why,
                                       const LeaseStatus& status, Time now, Actions& out) override {
    // A grant that its owner has yet to take up is refused as no_capacity.
    const bool is_routine =
        why.code() == ErrorCode::no_capacity || why.code() == ErrorCode::node_lost ||
        why.code() == ErrorCode::lease_ended || why.retry() == Error::Retry::later;
    if (!is_routine && !status.is_ready && status.grants == 0) return why;
    if (std::exchange(shortage_, why.what()) != why.what() && !is_routine) {
      out.emplace_back(
          action::Notice{fmt::format("{}. Going on without the workers on {}", why.what(), node)});
    }
    // If the manager knows the lease no more either, there is nothing to wait for.
    last_seen_ = why.code() == ErrorCode::lease_ended ? Time() : now;
    retry(now);
    return {};
  }

  bool review(const LeaseStatus& status, Actions& /*out*/) override {
    if (status.connected == spec_.workers) failures_ = 0;
    return has_asked_ && status.is_all_admitted && status.connected == status.workers;
  }

 private:
  void request(const LeaseStatus& /*status*/, Time /*now*/, Actions& out) override {
    v1::LeaseRequest request;
    request.set_lease(spec_.id);
    request.set_is_guest(true);
    out.emplace_back(action::SendRequest{std::move(request)});
  }

  /// Guests come by the thousand, and must not all ask again at one time.
  void retry(Time now) {
    ++failures_;
    const Duration delay = retry_delay() * (100 + static_cast<int>(random_() % 200)) / 100;
    next_request_ = std::min(next_request_, now + delay);
  }

  const LeaseSpec& spec_;
  std::minstd_rand random_;
  bool has_asked_ = false;
  Time last_seen_;  ///< When the manager last knew of the lease.
};

}  // namespace

std::unique_ptr<GrantSource> GrantSource::for_guest(const LeaseSpec& spec, std::uint32_t seed) {
  return std::make_unique<GuestSource>(spec, seed);
}

}  // namespace fallow::client
