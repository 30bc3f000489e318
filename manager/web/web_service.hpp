#pragma once

#include "common/http/server.hpp"
#include "common/rpc/authenticator.hpp"
#include "manager/web/status.hpp"

namespace fallow::manager {

/// The manager's page and metrics, and who may see what of them.
class WebService : NonMovable {
 public:
  /// `take_status` runs on the loop, at most once a second.
  WebService(const http::Settings& settings, const rpc::Authenticator& authenticator,
             EventLoop& loop, std::function<Status()> take_status);

  [[nodiscard]] const std::string& url() const { return server_.url(); }
  [[nodiscard]] std::string link_for(UserId user, Duration valid) const;
  void update(const http::Settings& settings);

 private:
  std::shared_ptr<const Status> status();
  std::optional<http::Response> respond(const http::Request& request);
  std::string name_of(UserId user);

  const rpc::Authenticator& authenticator_;
  std::shared_ptr<Mailbox> mailbox_;
  std::function<Status()> take_status_;
  std::atomic<bool> is_open_;
  std::mutex status_mutex_;
  std::shared_ptr<const Status> status_;
  std::mutex names_mutex_;
  std::map<UserId, std::string> names_;
  http::Server server_;  ///< Last, since its threads use the rest.
};

}  // namespace fallow::manager
