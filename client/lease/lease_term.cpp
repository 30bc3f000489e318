#include "client/lease/lease_term.hpp"

#include "common/base/fail.hpp"
#include "common/base/units.hpp"

namespace fallow::client {
namespace {

/// Nodes take this long to find a manager that has restarted.
constexpr Duration kKeepTryingFor = 3s;
constexpr Duration kRetryAfter = 100ms;

}  // namespace

void LeaseTerm::begin(Duration limit, Time now) {
  length_ = std::max<Duration>(limit, 1ns);
  ends_ = now + limit;
  next_renewal_ = now;
  renew_if_due(now);
}

Time LeaseTerm::deadline() const {
  if (length_ == 0s) return Time::max();
  return std::min(
      {ends_.value(), next_renewal_, extensions_.empty() ? Time::max() : extensions_[0].next_try});
}

void LeaseTerm::renew_if_due(Time now) {
  if (now < next_renewal_) return;
  const Duration left = ends_.value() - now;
  // Ever more often towards the end, since work may come at any time.
  next_renewal_ = now + std::clamp<Duration>(left / 4, 20ms, 1min);
  if (extensions_.empty() && has_work_()) on_work(now);
}

void LeaseTerm::on_work(Time now) {
  if (length_ == 0s || !extensions_.empty()) return;
  const Duration left = ends_.value() - now;
  // A little short of the term, which may be the very most that the site allows.
  if (left < length_ / 2) extend(kRenewal, length_ - length_ / 16 - left);
}

std::optional<Time> LeaseTerm::next_request(Time now) {
  renew_if_due(now);
  if (extensions_.empty() || now < extensions_[0].next_try) return {};
  Extension& first = extensions_[0];
  if (!first.ends) {
    first.ends = std::min(ends_.value() + first.more, now + kForever);
    first.give_up_at = now + kKeepTryingFor;
  }
  first.next_try = Time::max();
  return first.ends;
}

void LeaseTerm::on_answer(const std::optional<Error>& error, Time now, Actions& out) {
  if (extensions_.empty()) return;
  const Extension first = extensions_[0];
  if (error && error->code() == ErrorCode::unreachable && now <= first.give_up_at) {
    extensions_[0].next_try = now + kRetryAfter;
    return;
  }
  extensions_.pop_front();
  if (!error) ends_ = std::max(ends_, first.ends);
  if (first.number == kRenewal) return on_renewal_answered(error, now, out);
  out.emplace_back(action::AnswerExtend{first.number, error});
}

void LeaseTerm::on_renewal_answered(const std::optional<Error>& error, Time now, Actions& out) {
  // The site has lowered its limit since the lease began.
  if (error && error->code() == ErrorCode::never_fits && length_ > 200ms) {
    length_ /= 2;
    next_renewal_ = now;
    return;
  }
  if (std::exchange(was_refused_, error.has_value()) || !error ||
      error->code() == ErrorCode::lease_ended)
    return;
  out.emplace_back(
      action::Notice{fmt::format("the lease ends in {}, unless a later try renews it: {}",
                                 format_duration(time_until(ends_.value(), now)), error->what())});
}

void LeaseTerm::cancel_extensions(const Error& why, Actions& out) {
  for (const Extension& extension : std::exchange(extensions_, {})) {
    if (extension.number != kRenewal) out.emplace_back(action::AnswerExtend{extension.number, why});
  }
}

}  // namespace fallow::client
