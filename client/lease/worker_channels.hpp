#pragma once

#include "client/call/dispatcher.hpp"
#include "client/lease/dialer.hpp"
#include "client/lease/lease_state.hpp"
#include "client/lease/worker_directory.hpp"

namespace fallow::client {

/// One lease's links to its workers: it dials them, gives them to the dispatcher and the directory,
/// and has them fenced. Use it on the loop's thread, and destroy it only when it is idle.
class WorkerChannels : NonMovable {
 public:
  struct Handlers {
    /// With no problem, the link is ready for `add`.
    std::function<void(WorkerId, const std::optional<std::string>& problem)> on_dialled;
    /// A dial or a fence has ended.
    Task on_progress;
  };

  WorkerChannels(const LeaseSpec& spec, std::shared_ptr<transport::Arena> arena,
                 Dispatcher& dispatcher, WorkerDirectory& directory, ThreadPool& pool,
                 Handlers handlers);

  void dial(const action::Dial& order);
  /// For a worker that has no channel.
  void forget(WorkerId worker) { workers_.erase(worker); }
  /// Fills in the endpoint's slot.
  void add(WorkerEndpoint endpoint);
  void close(WorkerId worker, CloseReason reason);
  /// Keeps new calls from it.
  void reserve(WorkerId worker, bool is_reserved);
  void pause(WorkerId worker);
  /// Returns whether it was paused.
  bool resume(WorkerId worker, bool takes_calls);
  /// The timeout of its call does not count this time.
  void stop_clock(WorkerId worker, Time from, Time until);
  PausedWork look_at_paused(WorkerId worker);
  void drop_awaited_objects(WorkerId worker) {
    if (has_channel(worker)) directory_.drop_awaited_objects(workers_.at(worker).endpoint);
  }

  /// Throws if it is malformed.
  void on_signal(WorkerId worker, std::string_view data);
  void confirm_recall(WorkerId worker, CallRange calls, std::optional<std::string> batch_results);
  [[nodiscard]] bool has_channel(WorkerId worker) const;

  struct Overdue {
    std::vector<std::pair<WorkerId, InflightCalls::Oldest>> calls{};
    Time next = Time::max();  ///< When the first of the others falls due.
  };
  [[nodiscard]] Overdue find_timed_out(Time now) const;
  /// The calls that were out at the last look too, by their numbers.
  std::vector<std::pair<WorkerId, std::uint64_t>> find_stalled();

  [[nodiscard]] bool is_idle() const { return dialer_.is_idle() && closing_ == 0; }

 private:
  /// How much later than its timeout says a call is due, because workers were frozen.
  struct Extension {
    std::uint64_t call = 0;
    Duration time{};
    Time counted_until{};  ///< Ranks are often frozen together.
  };
  struct WorkerHandle {
    Subscription dial{};
    std::optional<transport::AnyLink> link{};  ///< Between the dial and `add`.
    EndpointPtr endpoint{};                    ///< Set while it has a channel.
    /// A guest's call may run before the news of our own channel has got here.
    std::optional<wire::WorkerSignal> early_signal{};
    std::uint64_t last_call_seen = 0;
    std::optional<Time> paused_at{};
    Extension extension{};
  };

  void offer_links();

  Dispatcher& dispatcher_;
  WorkerDirectory& directory_;
  ThreadPool& pool_;
  Handlers handlers_;
  transport::DialContext context_;
  Dialer dialer_;
  std::map<WorkerId, WorkerHandle> workers_;
  std::deque<WorkerId> dialled_;  ///< They wait for a slot, while the last in it is fenced.
  std::size_t closing_ = 0;
  std::size_t paused_ = 0;
};

}  // namespace fallow::client
