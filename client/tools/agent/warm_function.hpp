#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "client/agent/stored_calls.hpp"
#include "common/base/handle.hpp"

namespace fallow::agent {

/// One version of a named function. Once it is replaced, its folder goes with its last call.
struct Deployed : NonMovable {
  Deployed(std::string new_path, Deployment new_deployment, std::int64_t new_ms)
      : path(std::move(new_path)), deployment(std::move(new_deployment)), deployed_ms(new_ms) {}
  ~Deployed();

  const std::string path;
  const Deployment deployment;
  const std::int64_t deployed_ms;
  std::atomic<bool> is_replaced{false};
};

/// The workers of one version on one cluster. It takes another lease whenever calls have to wait,
/// and gives back each that has been idle. Thread-safe.
class WarmFunction : NonMovable {
 public:
  using Meanwhile = std::function<void()>;

  /// `on_short` runs when it finds no core for its first worker.
  WarmFunction(std::shared_ptr<const Deployed> deployed, const Cluster& cluster,
               std::function<void()> on_short);
  ~WarmFunction();

  /// Starts a worker, if there is a core for it. Throws if the function could never run.
  void try_out(const Meanwhile& meanwhile);
  Payload call(Format format, std::string_view input, const Meanwhile& meanwhile);

  /// Gives back the leases that have been idle for their time, or with `at_once` for any.
  void release_idle(bool at_once);
  std::uint64_t count_workers();

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Unit {
    Lease lease;
    Function function;
    int size = 0;
    int calls = 0;
    Time last_used = Clock::now();
  };
  using UnitPtr = std::shared_ptr<Unit>;

  UnitPtr lease_unit(int size, Duration wait, const Meanwhile& meanwhile) const;
  void grow(int size, bool is_first);
  void grow_if_due(Duration waited);
  UnitPtr take_free_unit();
  UnitPtr await_unit(const Meanwhile& meanwhile);
  void give_back(const UnitPtr& unit, bool has_ended);
  Payload call_on(const Unit& unit, Format format, std::string_view input,
                  const Meanwhile& meanwhile, bool& was_refused);

  std::shared_ptr<const Deployed> deployed_;
  detail::Inheritance inheritance_;
  std::function<void()> on_short_;
  std::optional<StoredCalls> python_;
  std::atomic<std::uint64_t> places_;  ///< Each Python call's random streams follow from its own.

  std::mutex mutex_;
  std::list<UnitPtr> units_;
  std::list<std::condition_variable*> waiting_;  ///< In their turn.
  std::thread grower_;
  bool is_growing_ = false;
  Time next_growth_{};
  std::optional<std::pair<Time, Error>> failure_;  ///< The last, to lease a first worker.
};

}  // namespace fallow::agent
