#pragma once

#include "common/rpc/client.hpp"
#include "executor/daemon/book.hpp"
#include "executor/daemon/settings.hpp"

namespace fallow::executor {

/// The executor's stream to the manager. It reconnects for ever, and each time registers what the
/// book holds, so the manager needs no memory of its own.
class Uplink : Pinned {
 public:
  struct Handlers {
    std::function<void()> on_welcome;
    std::function<void(const Grant&)> on_offer;
    std::function<void(std::uint64_t)> on_lapse;
    /// The manager has forgotten its offers.
    std::function<void()> on_lost;
  };

  /// `address` is where clients find this executor.
  Uplink(const Settings& settings, std::string address, const Book& book, rpc::Client& rpc,
         EventLoop& loop, Handlers handlers);
  ~Uplink();

  /// The grant's cores are free.
  void report_ended(std::uint64_t grant);

 private:
  void connect();
  void on_order(const v1::NodeOrder& order);
  void on_end(const std::optional<Error>& error);

  const Settings& settings_;
  std::string address_;
  const Book& book_;
  rpc::Client& rpc_;
  EventLoop& loop_;
  Handlers handlers_;
  std::string instance_;
  bool was_ever_welcome_ = false;
  std::string last_problem_;
  Duration pause_;
  rpc::StreamPtr<v1::NodeReport> stream_;
  Subscription retry_;
};

}  // namespace fallow::executor
