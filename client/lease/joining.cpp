// The part of a ControlLoop that finds, and follows, the grants of a lease that is somebody else's.
#include "client/lease/keeper.hpp"
#include "common/base/text.hpp"

namespace fallow::client {
namespace {

/// An owner asks again, and nodes find a manager that has restarted, within this.
constexpr Duration kMayBeUnknownFor = 10s;

/// Many ranks that join at once run into the daemons' limits on a user's requests.
bool is_for_now(const Error& error) {
  return error.code() == ErrorCode::limit_exceeded &&
         std::string_view(error.what()).find(" guests") == std::string_view::npos;
}

}  // namespace

void ControlLoop::look_around() {
  v1::LeaseRequest request;
  request.set_lease(spec_.id);
  request.set_is_guest(true);
  try {
    request_ =
        connection_->rpc().acquire(loop_, {[this](const auto& event) { on_sighting(event); },
                                           [this](const auto& error) { on_looked_around(error); }});
  } catch (const Error& error) {
    return on_looked_around(error);  // munged is away.
  }
  request_->send(std::move(request));
}

void ControlLoop::on_sighting(const v1::LeaseEvent& event) {
  if (event.has_begun()) {
    last_seen_ = Clock::now();
    ends_ = last_seen_ + from_milliseconds(event.begun().time_limit_ms());
    // The executors end the lease, not we: its owner may have extended it by then.
    expiry_ = loop_.after(std::max<Duration>(time_until(*ends_) / 2, 500ms), [this] { ask(); });
  }
  const auto is_known = [&](const auto& crew) { return crew->grant() == event.grant().id(); };
  if (!event.has_grant() || std::ranges::any_of(crews_, is_known)) return;
  // We may not have heard yet that the workers whose place it takes have gone.
  ungranted_ = spec_.workers - std::min(spec_.workers, total(&Crew::size));
  if (event.grant().workers() <= ungranted_) take_up(event.grant());
}

void ControlLoop::on_looked_around(const std::optional<Error>& error) {
  request_.reset();
  if (ended_) return;
  has_looked_around_ = true;
  const bool is_gone = error && error->code() == ErrorCode::lease_ended && crews_.empty() &&
                       Clock::now() > last_seen_ + kMayBeUnknownFor;
  const bool may_return =
      error && is_for_now(*error) && Clock::now() < short_since_ + spec_.options.wait;
  if (error && ((!ends_ && !may_return) || is_gone)) return end(*error);
  if (error || total(&Crew::size) < spec_.workers) {
    if (error || shortage_.empty()) shortage_ = error ? error->what() : "its owner waits for cores";
    if (!crews_.empty()) last_seen_ = Clock::now();
    ++setbacks_;
    ask_again_soon();
  }
  review();
}

void ControlLoop::on_shut_out(const std::string& node, const Error& why) {
  // A grant that its owner has yet to take up is refused as no_capacity.
  const bool may_pass = why.code() == ErrorCode::no_capacity ||
                        why.code() == ErrorCode::node_lost ||
                        why.code() == ErrorCode::lease_ended || is_for_now(why);
  if (why.code() == ErrorCode::cancelled) return end({ErrorCode::lease_ended, why.what()});
  if (!quarters_.is_ready && !may_pass && crews_.empty()) return end(why);
  if (std::exchange(shortage_, why.what()) != why.what() && !may_pass)
    console_.notice(
        fmt::format("{}. Going on without the workers on {}", why.what(), printable(node)));
  // If the manager knows the lease no more either, there is nothing to wait for.
  last_seen_ = why.code() == ErrorCode::lease_ended ? Time() : Clock::now();
  ++setbacks_;
  ask_again_soon();
}

}  // namespace fallow::client
