#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "common/base/clock.hpp"
#include "common/base/handle.hpp"

namespace fallow::client {

/// Keeps a lease that has work from reaching its time limit, as far as the site allows.
class Renewer : NonMovable {
 public:
  struct Levers {
    std::function<bool()> has_work;
    std::function<Duration()> time_left;
    std::function<void(Duration)> extend;
  };

  /// The lease never gets more time left than the `term` that it began with.
  Renewer(Duration term, Levers levers);
  ~Renewer();

 private:
  void run();

  Duration term_;
  Levers levers_;
  std::mutex mutex_;
  std::condition_variable stop_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace fallow::client
