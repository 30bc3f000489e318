#pragma once

#include <atomic>
#include <future>

#include "common/base/event_loop.hpp"
#include "common/http/settings.hpp"

struct MHD_Daemon;

/// The daemons' HTTP side, which changes nothing.
namespace fallow::http {

struct Request {
  std::string path;
  std::string token;  ///< From "Authorization: Bearer".
};

struct Response {
  unsigned status = 200;
  std::string body{};
  const char* type = "text/plain; charset=utf-8";
};

/// Serves /metrics, and whatever else `pages` has. Both run on threads of the server's own.
class Server : NonMovable {
 public:
  struct Routes {
    std::function<std::string()> metrics;
    std::function<std::optional<Response>(const Request&)> pages{};
  };

  Server(const Settings& settings, const std::string& key, Routes routes);
  ~Server();

  /// "http://HOST:PORT/".
  [[nodiscard]] const std::string& url() const { return url_; }
  void update(const Settings& settings) { has_open_metrics_ = settings.has_open_metrics; }

  [[nodiscard]] Response respond(std::string_view method, const Request& request) const;

 private:
  Routes routes_;
  std::string metrics_token_;
  std::atomic<bool> has_open_metrics_;
  std::string url_;
  MHD_Daemon* daemon_ = nullptr;
};

/// Runs `question` on a loop's thread, and waits for its answer. Throws if the loop is too busy, or
/// has ended.
template <class Question>
auto ask_loop(Mailbox& mailbox, Question question) {
  auto task = std::make_shared<std::packaged_task<decltype(question())()>>(std::move(question));
  auto answer = task->get_future();
  mailbox.post([task = std::move(task)] { (*task)(); });
  if (answer.wait_for(5s) != std::future_status::ready)
    fail(ErrorCode::timed_out, "the daemon is too busy to answer");
  return answer.get();
}

}  // namespace fallow::http
