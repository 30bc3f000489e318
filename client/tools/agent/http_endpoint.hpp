#pragma once

#include "client/tools/agent/async_calls.hpp"

struct MHD_Connection;
struct MHD_Daemon;

namespace fallow::agent {

/// Named functions over HTTP. docs/named-functions.md has the routes.
class HttpEndpoint : NonMovable {
 public:
  /// It runs on many threads, and must often run `meanwhile`, which throws once we are closing.
  using Call = std::function<Payload(const std::string& name, Format format, std::string_view input,
                                     const std::function<void()>& meanwhile)>;

  HttpEndpoint(Serve settings, Call call);
  ~HttpEndpoint();

  [[nodiscard]] std::uint16_t port() const { return settings_.port; }

 private:
  struct Response;
  struct Callbacks;

  /// Before the body is read.
  std::optional<Response> refusal(MHD_Connection* connection);
  bool is_within_rate();
  [[nodiscard]] Response too_large() const;
  Response respond(MHD_Connection* connection, std::string_view method, std::string_view path,
                   std::string body);

  Serve settings_;
  Call call_;
  std::atomic<bool> is_closing_{false};
  std::function<void()> meanwhile_;
  std::mutex mutex_;
  Time paid_until_{};  ///< Each request moves it on by its share of a second.
  AsyncCalls async_calls_;
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace fallow::agent
