#include "common/worker/shared_worker_loop.hpp"

#include <thread>

#include "common/base/spin_backoff.hpp"
#include "common/worker/meter.hpp"

namespace fallow::worker {
namespace {

/// A channel that cannot wake us is looked at this often.
constexpr Duration kNapWithoutBell = 500us;
/// And a guest that has left is noticed this soon.
constexpr Duration kLongestNap = 1s;
/// Longer than an executor takes to miss a client that has died.
constexpr Duration kDismissedWithin = 60s;
/// Time for a client to hear that the worker is free, and for its call to come.
constexpr Duration kPromisedFor = 500us;

wire::WorkerPage& page_in(const Mapping& memory) {
  return *reinterpret_cast<wire::WorkerPage*>(memory.data());
}

}  // namespace

void SharedWorkerLoop::admit(transport::AnyLink link, Mapping page, std::uint32_t guest) {
  // A channel notes in its page when the serving began, which for the owner's is also true of ours.
  ServeContext own{service_.code, service_.function_count, service_.hot_for,
                   page.size() > 0 ? page_in(page) : service_.page, service_.peer_services};
  if (guest != 0) own.has_others_waiting = [=, this] { return has_call_besides(guest); };
  auto channel = ServerChannel::over(std::move(link), own);
  const std::lock_guard lock(mutex_);
  arrivals_.push_back({std::move(page), std::move(channel), guest});
  has_arrivals_ = true;
  doorbell_.raise();
}

void SharedWorkerLoop::update_clients() {
  if (has_arrivals_) {
    const std::lock_guard lock(mutex_);
    has_arrivals_ = false;
    doorbell_.clear();
    clients_.splice(clients_.end(), arrivals_);
  }
  std::erase_if(clients_, [](const Client& client) {
    if (client.page.size() > 0 && (page_in(client.page).calls & wire::WorkerPage::kDismissed) != 0)
      return true;
    if (client.failure && Clock::now() > client.failed_at + kDismissedWithin)
      std::rethrow_exception(client.failure);
    return false;
  });
}

template <class Action>
bool SharedWorkerLoop::for_each_client(const Action& action) {
  bool any = false;
  for (Client& client : clients_) {
    try {
      if (!client.failure && action(client)) any = true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::timed_out) on_abandoned_(client.guest);
      client.failure = std::current_exception();
      client.failed_at = Clock::now();
    }
  }
  return any;
}

bool SharedWorkerLoop::take_turn(Client& client) {
  using Served = ServerChannel::Served;
  // A probe that has waited behind a call may have been given up, so it gets no promise.
  const Served first = client.channel->serve_one(client.calls_seen == calls_run_);
  Served last = first;
  while (last == Served::promise) {
    const Time until = Clock::now() + kPromisedFor;
    while (!client.channel->has_call() && Clock::now() < until) std::this_thread::yield();
    last = client.channel->serve_one(true);
  }
  if (last == Served::call) ++calls_run_;
  client.calls_seen = calls_run_;
  return first != Served::nothing;
}

bool SharedWorkerLoop::has_call_besides(std::uint32_t guest) {
  return has_arrivals_ || for_each_client([&](const Client& client) {
           return client.guest != guest && client.channel->has_call();
         });
}

void SharedWorkerLoop::sleep(Duration most) {
  bells_.assign(1, {doorbell_.get(), POLLIN, 0});
  const bool has_call = for_each_client([&](const Client& client) {
    bells_.push_back({client.channel->arm(), POLLIN, 0});
    if (bells_.back().fd < 0) most = std::min(most, kNapWithoutBell);
    return client.channel->has_call();
  });
  if (!has_call) poll_until(bells_, Clock::now() + std::min(most, kLongestNap));
}

void SharedWorkerLoop::run() {
  Meter meter(service_.page);
  SpinBackoff backoff(service_.hot_for);
  for (Time mark;;) {
    update_clients();
    if (for_each_client([this](Client& client) { return take_turn(client); })) {
      backoff.renew();
      mark = {};
      continue;
    }
    const bool is_hot = backoff.keep_polling();
    if (mark != Time()) meter.polled(backoff.last_look() - mark);
    mark = backoff.last_look();
    if (!is_hot) mark = meter.asleep_since(mark, [&] { sleep(backoff.nap()); });
  }
}

}  // namespace fallow::worker
