#pragma once

#include <future>

#include "client/api/connection.hpp"
#include "client/lease/crew.hpp"

namespace fallow::client {

/// Keeps a lease supplied with workers: asks the manager, holds a crew for each grant, and asks
/// again for what is lost. All but its public methods run on a thread of its own.
class ControlLoop : NonMovable {
 public:
  ControlLoop(LeaseSpec spec, std::shared_ptr<detail::Connection> connection, EventLoop& loop,
              Dispatcher& dispatcher, WorkerDirectory& registry,
              const std::shared_ptr<transport::Arena>& arena);
  /// Releases the lease, and returns once its workers are dead or fenced.
  ~ControlLoop();

  /// Returns once `min_workers` can take calls. Throws if they never will.
  void wait_until_ready(const std::function<void()>& meanwhile);
  std::vector<WorkerInfo> workers();
  detail::Milestones milestones();
  void flush_output();
  Duration time_left();
  /// The time limit that it began with.
  Duration term();
  void extend(Duration more);
  void expect_timeout(Duration timeout);

  // On the loop's thread.
  void complain(std::uint64_t worker_id, const StopRequest& request);
  void recall(std::uint64_t worker_id, CallRange calls);

 private:
  using Crews = std::list<std::unique_ptr<Crew>>;

  void run();
  /// Runs `question` on the loop's thread, and waits for its answer.
  template <class Question>
  auto ask_loop(const Question& question);
  Quarters::Postman postman();
  void enforce_timeouts();
  void look_for_stalls();
  void set_end(Time ends);
  template <class Count>
  [[nodiscard]] unsigned total(Count count) const {
    unsigned sum = 0;
    for (const auto& crew : crews_) sum += std::invoke(count, *crew);
    return sum;
  }

  void ask();
  void ask_again_soon();
  void on_event(const v1::LeaseEvent& event);
  void on_request_ended(const std::optional<Error>& error);
  void take_up(const v1::LeaseEvent::Grant& grant);
  void on_crew_failed(const std::string& node, const Error& why);
  void on_reclaim(const std::string& why);
  void on_notice(const std::string& why, Duration left);
  void run_out_of_patience();
  [[nodiscard]] bool is_hopeless(const Error& why, bool node_failed_before) const;
  void review();
  void end(const Error& why);

  // In joining.cpp: what a guest does in place of asking for grants.
  void look_around();
  void on_sighting(const v1::LeaseEvent& event);
  void on_looked_around(const std::optional<Error>& error);
  void on_shut_out(const std::string& node, const Error& why);

  LeaseSpec spec_;
  std::shared_ptr<detail::Connection> connection_;
  EventLoop& loop_;
  transport::DialContext dial_context_;
  Console console_;
  Dialer dialer_;
  Quarters quarters_;
  Crews crews_;

  rpc::StreamPtr<v1::LeaseRequest> request_;
  unsigned ungranted_ = 0;  ///< What the open request has yet to get.
  bool was_heard_ = false;
  std::optional<Time> ends_;  ///< Set once the lease has begun.
  Duration term_{};
  bool has_looked_around_ = false;
  Time last_seen_;  ///< When the manager last told a guest of the lease.
  /// When it last had the workers that it needs.
  Time short_since_ = Clock::now();
  bool was_short_ = true;
  Time told_of_wait_since_;
  std::string shortage_;  ///< Why it is short.
  int setbacks_ = 0;
  std::deque<std::string> failed_nodes_;  ///< The latest few.
  bool has_had_a_worker_ = false;
  /// Since it last had all of its workers.
  bool was_reclaimed_ = false;
  bool has_told_of_rlimits_ = false;
  Duration shortest_timeout_ = kForever;
  Bytes memory_granted_ = 0;  ///< The least that any of its workers has had.
  std::optional<Error> ended_;
  bool is_released_ = false;
  Subscription announcement_;
  Subscription retry_;
  Subscription patience_;
  Subscription expiry_;
  Subscription timeouts_;
  Subscription stalls_;
  Subscription eviction_;
  Time evicted_at_ = Time::max();

  std::promise<void> ready_;
  std::future<void> readiness_ = ready_.get_future();
  std::thread thread_;
};

}  // namespace fallow::client
