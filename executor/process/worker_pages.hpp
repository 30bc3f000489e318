#pragma once

#include "common/wire/page.hpp"
#include "executor/process/worker_exit.hpp"

namespace fallow::executor {

/// The pages in which one worker counts its calls: one for each of its clients.
class WorkerPages : NonMovable {
 public:
  WorkerPages() { pages_[kOwner]; }

  [[nodiscard]] bool knows(ClientId client) const { return pages_.contains(client); }
  wire::WatchedPage& of(ClientId client) { return pages_.at(client).page; }
  [[nodiscard]] const wire::WatchedPage& of(ClientId client) const {
    return pages_.at(client).page;
  }
  wire::WatchedPage& add(ClientId guest) { return pages_[guest].page; }
  /// Lets the worker start no other call of the guest's. Returns false while it still runs one.
  bool dismiss(ClientId guest);

  void start_metering() { loaded_at_ = Clock::now(); }
  /// The meters stand still in between.
  void on_frozen() {
    frozen_at_ = work();
    frozen_since_ = Clock::now();
  }
  void on_thawed();
  /// About how long its present call has run since any checkpoint. The hot path reads no clock, so
  /// this is exact only if no other call has run since it was last asked.
  Duration sample_progress();
  /// How long it is known to have had no call. That is at most the time since it was first asked.
  Duration sample_idle_time();
  void forbid_calls();
  void mark_terminated();
  /// The client still waits for this call. Returns whether the worker has been in none for a while.
  bool is_stalled(ClientId client, std::uint64_t number);

  [[nodiscard]] bool is_in_a_call() const;
  [[nodiscard]] CallsByClient calls() const;
  [[nodiscard]] std::uint64_t calls_of_guests() const;
  [[nodiscard]] std::uint64_t calls_started() const {
    return of(kOwner).calls_started() + calls_of_guests();
  }
  [[nodiscard]] wire::WatchedPage::Work work() const;

 private:
  struct Watched {
    wire::WatchedPage page;
    /// The call that the client awaited and the count, when the worker was first found in none.
    std::pair<std::uint64_t, std::uint64_t> idle_at;
    Time idle_since;
  };

  std::map<ClientId, Watched> pages_;
  std::uint64_t calls_of_former_guests_ = 0;
  Time loaded_at_ = Clock::now();
  std::optional<wire::WatchedPage::Work> frozen_at_;
  Time frozen_since_;
  wire::WatchedPage::Work while_frozen_;  ///< What the worker's own clock has counted meanwhile.
  wire::WatchedPage::Work sampled_;
  Duration before_present_call_{};
  /// Its count of calls when it was found in none, and since when it has been so.
  std::optional<std::pair<std::uint64_t, Time>> idle_;
};

}  // namespace fallow::executor
