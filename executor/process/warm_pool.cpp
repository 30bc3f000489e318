#include "executor/process/warm_pool.hpp"

#include "common/base/log.hpp"

namespace fallow::executor {
namespace {

/// A new spare's start must not take the core from the lease that is starting.
constexpr Duration kAfterTaking = 20ms;
constexpr Duration kAfterFailure = 5s;

}  // namespace

WarmPool::WarmPool(Launcher& launcher, EventLoop& loop, std::size_t wanted)
    : launcher_(launcher), loop_(loop), wanted_(wanted) {
  refill_after(0s);
}

std::unique_ptr<WorkerProcess> WarmPool::take() {
  if (ready_.empty()) return std::make_unique<WorkerProcess>(launcher_, loop_);
  auto worker = std::move(ready_.front());
  ready_.pop_front();
  worker->handlers = {};
  refill_after(kAfterTaking);
  return worker;
}

void WarmPool::confine(const std::vector<int>& cpus) {
  if (std::exchange(cpus_, cpus) == cpus) return;
  if (cpus.empty()) return ready_.clear();
  launcher_.confine(cpus);
  for (const auto& spare : ready_) spare->keep_spare_to(cpus);
  refill_after(kAfterTaking);
}

void WarmPool::resize(std::size_t wanted) {
  wanted_ = wanted;
  while (ready_.size() > wanted_) ready_.pop_back();
  refill_after(0s);
}

void WarmPool::refill_after(Duration delay) {
  refill_ = loop_.after(delay, [this] { refill(); });
}

void WarmPool::refill() {
  if (cpus_ && cpus_->empty()) return;
  try {
    while (ready_.size() < wanted_) {
      const auto spare =
          ready_.insert(ready_.end(), std::make_unique<WorkerProcess>(launcher_, loop_));
      (*spare)->handlers.on_exit = [this, spare](const WorkerExit& exit) {
        if (exit.cause != WorkerExit::Cause::reclaimed)
          log::warning("a spare worker {} {}", exit.how, exit.last_output);
        ready_.erase(spare);
        refill_after(kAfterFailure);
      };
    }
  } catch (const Error& error) {
    log::warning("cannot start a spare worker: {}", error.what());
    refill_after(kAfterFailure);
  }
}

}  // namespace fallow::executor
