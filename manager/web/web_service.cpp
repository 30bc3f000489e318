#include "manager/web/web_service.hpp"

#include "common/base/datetime.hpp"
#include "common/http/tokens.hpp"
#include "manager/web/assets.hpp"

namespace fallow::manager {

WebService::WebService(const http::Settings& settings, const rpc::Authenticator& authenticator,
                       EventLoop& loop, std::function<Status()> take_status)
    : authenticator_(authenticator),
      mailbox_(loop.mailbox()),
      take_status_(std::move(take_status)),
      is_open_(settings.has_open_page),
      server_(settings, authenticator.key(),
              {[this] { return status_metrics(*status()); },
               [this](const http::Request& request) { return respond(request); }}) {}

void WebService::update(const http::Settings& settings) {
  is_open_ = settings.has_open_page;
  server_.update(settings);
}

std::string WebService::link_for(UserId user, Duration valid) const {
  // After the #, where no proxy's log has it.
  return url() + "#" +
         http::page_token(authenticator_.key(), user, unix_milliseconds() / 1000 + valid / 1s);
}

std::shared_ptr<const Status> WebService::status() {
  const std::lock_guard lock(status_mutex_);
  if (!status_ || Clock::now() - status_->taken > 1s)
    status_ = std::make_shared<Status>(http::ask_loop(*mailbox_, take_status_));
  return status_;
}

std::string WebService::name_of(UserId user) {
  const std::lock_guard lock(names_mutex_);
  const auto known = names_.find(user);
  return known != names_.end() ? known->second : names_[user] = user_name(user);
}

std::optional<http::Response> WebService::respond(const http::Request& request) {
  // These hold nothing about the cluster.
  for (const Asset& asset : kAssets) {
    if (request.path == asset.path) return http::Response{200, std::string(asset.text), asset.type};
  }
  if (request.path != "/status.json") return {};
  Viewer viewer{http::holder_of(request.token, authenticator_.key(), unix_milliseconds() / 1000)};
  if (!viewer.user && !is_open_) return http::Response{401, "Run `fallow page` for a link.\n"};
  viewer.is_operator = viewer.user && authenticator_.is_operator(*viewer.user);
  return http::Response{
      200, status_json(*status(), viewer, [this](UserId user) { return name_of(user); }),
      "application/json"};
}

}  // namespace fallow::manager
