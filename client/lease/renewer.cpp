#include "client/lease/renewer.hpp"

#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/units.hpp"

namespace fallow::client {

Renewer::Renewer(Duration term, Levers levers)
    : term_(term),
      levers_(std::move(levers)),
      thread_(start_thread("fallow-renew", [this] { run(); })) {}

Renewer::~Renewer() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  stop_.notify_one();
  thread_.join();
}

void Renewer::run() {
  bool was_refused = false;
  for (Duration left = levers_.time_left(); left > 0s; left = levers_.time_left()) {
    try {
      // A little short of the term, which may be the very most that the site allows.
      if (levers_.has_work() && left < term_ / 2) {
        levers_.extend(term_ - term_ / 16 - left);
        was_refused = false;
      }
    } catch (const Error& error) {
      // The site has lowered its limit since the lease began.
      if (error.code() == ErrorCode::never_fits && term_ > 200ms) {
        term_ /= 2;
        continue;
      }
      if (!std::exchange(was_refused, true) && error.code() != ErrorCode::lease_ended) {
        notice(fmt::format("the lease ends in {}, unless a later try renews it: {}",
                           format_duration(left), error.what()));
      }
    }
    // Ever more often towards the end, since work may come at any time.
    std::unique_lock lock(mutex_);
    if (stop_.wait_for(lock, std::clamp<Duration>(left / 4, 20ms, 1min),
                       [this] { return is_stopping_; }))
      return;
  }
}

}  // namespace fallow::client
