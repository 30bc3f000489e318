#pragma once

#include <deque>
#include <list>
#include <thread>

#include "common/base/event_loop.hpp"
#include "common/transport/rendezvous.hpp"

namespace fallow::client {

/// Connects to workers on threads of its own, a few at a time, so that a node that does not answer
/// delays no other's news. Use it on the loop's thread.
class Dialer : NonMovable {
 public:
  /// The link, or why there is none.
  using Outcome = std::variant<transport::AnyLink, std::string>;

  Dialer(EventLoop& loop, transport::DialContext& context) : loop_(loop), context_(context) {}
  ~Dialer();

  /// Ending the subscription abandons the attempt.
  [[nodiscard]] Subscription dial(std::string transport, std::string endpoint,
                                  std::function<void(Outcome)> on_done);

 private:
  struct Job {
    std::string transport;
    std::string endpoint;
    std::function<void(Outcome)> on_done;  ///< Empty once abandoned.
    std::optional<transport::Attempt> attempt;
    std::thread thread;
    Outcome outcome;
  };

  void start_next();
  void finish(const std::shared_ptr<Job>& job);

  EventLoop& loop_;
  transport::DialContext& context_;
  std::deque<std::shared_ptr<Job>> waiting_;
  std::list<std::shared_ptr<Job>> running_;
};

}  // namespace fallow::client
