#include "executor/daemon/service.hpp"

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "executor/daemon/environment.hpp"

namespace fallow::executor {
namespace {

/// How long an offer keeps its cores from others, if its client neither comes nor withdraws.
constexpr Duration kOfferLasts = 10s;
/// The client may hear of a grant before we do.
constexpr Duration kOfferMayLag = 2s;

}  // namespace

Service::Service(const Settings& settings, EventLoop& loop, Launcher& launcher)
    : book_(settings.lent.cores.size(), settings.lent.memory),
      spares_(launcher, loop, static_cast<std::size_t>(settings.spare_workers)),
      cache_(settings.code_cache),
      facilities_{settings, loop, spares_, cache_, spare_environment(current_environment())} {}

Service::~Service() {
  // First all of them, or one would take over another's upload as they go.
  for (const Visitor& visitor : visitors_) {
    if (visitor.session)
      visitor.session->end(Error(ErrorCode::node_lost, "the executor is stopping"));
  }
}

void Service::register_with(rpc::Client& manager, const std::string& address, Task on_welcome) {
  uplink_ = std::make_unique<Uplink>(
      facilities_.settings, address, book_, manager, facilities_.loop,
      Uplink::Handlers{std::move(on_welcome), [this](const Grant& grant) { on_offer(grant); },
                       [this](std::uint64_t grant) { lapse(grant); }, [this] { offers_.clear(); }});
}

void Service::on_offer(const Grant& grant) {
  offers_[grant.id] = {grant,
                       facilities_.loop.after(kOfferLasts, [this, id = grant.id] { lapse(id); })};
  const auto early = std::ranges::find_if(visitors_, [&](const Visitor& visitor) {
    return visitor.start && visitor.start->grant() == grant.id && visitor.caller.user == grant.user;
  });
  if (early != visitors_.end()) admit(early);
}

void Service::lapse(std::uint64_t grant) {
  if (offers_.erase(grant) > 0) uplink_->report_ended(grant);
}

rpc::Handlers<v1::HostRequest> Service::host(const rpc::Caller& caller,
                                             rpc::StreamPtr<v1::HostEvent> stream) {
  const auto visitor = visitors_.insert(visitors_.end(), {caller, std::move(stream)});
  visitor->patience = facilities_.loop.after(kOfferLasts, [=, this] {
    turn_away(visitor, {ErrorCode::protocol, "the client did not name its grant in time"});
  });
  return {[=, this](v1::HostRequest& request) { on_request(visitor, request); },
          [=, this](const std::optional<Error>& error) {
            if (visitor->session) {
              visitor->session->end(error);
            } else {
              visitors_.erase(visitor);
            }
          }};
}

void Service::on_request(Visitors::iterator visitor, v1::HostRequest& request) {
  if (visitor->session) return visitor->session->on_request(request);
  if (!request.has_start() || visitor->start) {
    fail(ErrorCode::protocol, "a stream begins with one start order, and waits for admission");
  }
  const auto offer = offers_.find(request.start().grant());
  visitor->start = std::move(*request.mutable_start());
  if (offer != offers_.end() && offer->second.grant.user == visitor->caller.user)
    return admit(visitor);
  visitor->patience = facilities_.loop.after(kOfferMayLag, [=, this] {
    turn_away(visitor, {ErrorCode::no_capacity, "the grant has lapsed, or is not yours"});
  });
}

void Service::admit(Visitors::iterator visitor) {
  const v1::HostRequest::Start start = std::exchange(visitor->start, std::nullopt).value();
  const std::uint64_t id = start.grant();
  try {
    const Grant& grant = book_.admit(offers_.at(id).grant);
    offers_.erase(id);
    log::info("lease {} of {}: admitted {}", grant.lease, grant.user,
              counted(grant.workers, "worker"));
    visitor->patience = {};
    visitor->session =
        std::make_unique<Session>(facilities_, grant, std::move(visitor->stream), [=, this] {
          visitors_.erase(visitor);
          book_.release(id);
          uplink_->report_ended(id);
        });
    visitor->session->start(start);
  } catch (const Error& refusal) {
    lapse(id);
    turn_away(visitor, refusal);
  }
}

void Service::turn_away(Visitors::iterator visitor, const Error& why) {
  visitor->stream->close(why);
  visitors_.erase(visitor);
}

}  // namespace fallow::executor
