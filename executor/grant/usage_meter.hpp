#pragma once

#include "common/base/datetime.hpp"
#include "common/wire/page.hpp"
#include "executor/allocator/node_allocator.hpp"
#include "fallow/v1/usage.pb.h"

namespace fallow::executor {

/// What one grant has used so far.
class UsageMeter {
 public:
  using Work = wire::WatchedPage::Work;

  explicit UsageMeter(const Grant& grant) : grant_(grant) {}

  void set_code(std::string digest) { digest_ = std::move(digest); }
  void on_exit(const Work& work) { work_of_dead_ += work; }
  void on_holdings_changed() {
    const Time now = Clock::now();
    held_before_ = held_until(now);
    holding_ = holding_of(grant_);
    changed_at_ = now;
  }

  /// Whether any call has started since this was last asked. `work` is as below.
  bool has_new_calls(const Work& work) {
    const std::uint64_t calls = work.calls + work_of_dead_.calls;
    return std::exchange(calls_seen_, calls) != calls;
  }

  /// `work` is that of the workers that are alive.
  [[nodiscard]] v1::GrantUsage read(Work work) const {
    const auto cores_per_worker = static_cast<double>(grant_.cores_per_worker());
    const Duration elapsed = Clock::now() - began_;
    work += work_of_dead_;
    v1::GrantUsage usage;
    usage.set_grant(grant_.id);
    usage.set_lease(grant_.lease);
    usage.set_uid(grant_.user);
    usage.set_label(grant_.label);
    usage.set_account(grant_.account);
    usage.set_code_digest(digest_);
    usage.set_cores(static_cast<std::uint32_t>(grant_.cores.size()));
    usage.set_started_unix_ms(began_unix_ms_);
    usage.set_elapsed_ms(to_milliseconds(elapsed));
    v1::Consumption& used = *usage.mutable_used();
    const Amounts held = held_until(began_ + elapsed);
    used.set_held(held.workers * cores_per_worker);
    // A function has all of its worker's cores, and a poll takes one.
    used.set_in_functions(seconds(work.in_calls) * cores_per_worker);
    used.set_polling(seconds(work.polling));
    used.set_memory(held.memory);
    used.set_calls(work.calls);
    return usage;
  }

 private:
  /// At one time, or summed over seconds.
  struct Amounts {
    double workers = 0;
    double memory = 0;
  };

  static double seconds(Duration time) { return std::chrono::duration<double>(time).count(); }
  static Amounts holding_of(const Grant& grant) {
    return {static_cast<double>(grant.running_workers()), static_cast<double>(grant.held_memory())};
  }
  [[nodiscard]] Amounts held_until(Time now) const {
    const double time = seconds(now - changed_at_);
    return {held_before_.workers + time * holding_.workers,
            held_before_.memory + time * holding_.memory};
  }

  const Grant& grant_;
  std::string digest_;
  Time began_ = Clock::now();
  std::int64_t began_unix_ms_ = unix_milliseconds();
  Work work_of_dead_;
  std::uint64_t calls_seen_ = 0;
  Amounts holding_ = holding_of(grant_);
  Time changed_at_ = began_;
  Amounts held_before_;
};

}  // namespace fallow::executor
