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
  void on_reclaimed() { held_by_reclaimed_ += Clock::now() - began_; }

  /// Whether any call has started since this was last asked. `work` is as below.
  bool has_new_calls(const Work& work) {
    const std::uint64_t calls = work.calls + work_of_dead_.calls;
    return std::exchange(calls_seen_, calls) != calls;
  }

  /// `work` is that of the workers that are alive.
  [[nodiscard]] v1::GrantUsage read(Work work) const {
    const auto seconds = [](Duration time) { return std::chrono::duration<double>(time).count(); };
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
    const double worker_seconds =
        seconds(elapsed) * grant_.held_workers() + seconds(held_by_reclaimed_);
    used.set_held(worker_seconds * cores_per_worker);
    // A function has all of its worker's cores, and a poll takes one.
    used.set_in_functions(seconds(work.in_calls) * cores_per_worker);
    used.set_polling(seconds(work.polling));
    used.set_memory(worker_seconds * static_cast<double>(grant_.memory_per_worker));
    used.set_calls(work.calls);
    return usage;
  }

 private:
  const Grant& grant_;
  std::string digest_;
  Time began_ = Clock::now();
  std::int64_t began_unix_ms_ = unix_milliseconds();
  Work work_of_dead_;
  std::uint64_t calls_seen_ = 0;
  Duration held_by_reclaimed_{};
};

}  // namespace fallow::executor
