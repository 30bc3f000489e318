#pragma once

#include "common/http/server.hpp"
#include "common/rpc/authenticator.hpp"
#include "manager/web/status.hpp"

namespace fallow::manager {

/// The manager's page and metrics, and who may see what of them.
class Window : Pinned {
 public:
  /// `take_status` runs on the loop, at most once a second.
  Window(const web::Settings& settings, const rpc::Gate& gate, EventLoop& loop,
         std::function<Status()> take_status);

  [[nodiscard]] const std::string& url() const { return server_.url(); }
  [[nodiscard]] std::string link_for(UserId user, Duration valid) const;
  void update(const web::Settings& settings);

 private:
  std::shared_ptr<const Status> status();
  std::optional<web::Response> respond(const web::Request& request);
  std::string name_of(UserId user);

  const rpc::Gate& gate_;
  std::shared_ptr<Mailbox> mailbox_;
  std::function<Status()> take_status_;
  std::atomic<bool> is_open_;
  std::mutex status_mutex_;
  std::shared_ptr<const Status> status_;
  std::mutex names_mutex_;
  std::map<UserId, std::string> names_;
  web::Server server_;  ///< Last, since its threads use the rest.
};

}  // namespace fallow::manager
