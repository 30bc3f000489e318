#include "common/worker/shared_worker_loop.hpp"

#include "common/base/spin_backoff.hpp"
#include "common/worker/meter.hpp"

namespace fallow::runtime {
namespace {

/// A channel that cannot wake us is looked at this often.
constexpr Duration kNapWithoutBell = 500us;
/// And a guest that has left is noticed this soon.
constexpr Duration kLongestNap = 1s;
/// Longer than an executor takes to miss a client that has died.
constexpr Duration kDismissedWithin = 60s;

wire::WorkerPage& page_in(const Mapping& memory) {
  return *reinterpret_cast<wire::WorkerPage*>(memory.data());
}

}  // namespace

void Hall::admit(transport::AnyLink link, Mapping page, std::uint32_t guest) {
  // A desk notes in its page when the serving began, which for the owner's is also true of ours.
  Service own{service_.code, service_.function_count, service_.hot_for,
              page.size() > 0 ? page_in(page) : service_.page, service_.outreach};
  if (guest != 0) own.has_others_waiting = [=, this] { return has_call_besides(guest); };
  auto desk = Desk::over(std::move(link), own);
  const std::lock_guard lock(mutex_);
  arrivals_.push_back({std::move(page), std::move(desk), guest});
  has_arrivals_ = true;
  doorbell_.raise();
}

void Hall::let_in_and_out() {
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
bool Hall::at_each_desk(const Action& action) {
  bool any = false;
  for (Client& client : clients_) {
    try {
      if (!client.failure && action(*client.desk)) any = true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::timed_out) on_abandoned_(client.guest);
      client.failure = std::current_exception();
      client.failed_at = Clock::now();
    }
  }
  return any;
}

bool Hall::has_call_besides(std::uint32_t guest) {
  const auto own = std::ranges::find(clients_, guest, &Client::guest);
  return has_arrivals_ ||
         at_each_desk([&](Desk& desk) { return &desk != own->desk.get() && desk.has_call(); });
}

void Hall::sleep(Duration most) {
  bells_.assign(1, {doorbell_.get(), POLLIN, 0});
  const bool has_call = at_each_desk([&](Desk& desk) {
    bells_.push_back({desk.arm(), POLLIN, 0});
    if (bells_.back().fd < 0) most = std::min(most, kNapWithoutBell);
    return desk.has_call();
  });
  if (!has_call) poll_until(bells_, Clock::now() + std::min(most, kLongestNap));
}

void Hall::run() {
  Meter meter(service_.page);
  Patience patience(service_.hot_for);
  for (Time mark;;) {
    let_in_and_out();
    if (at_each_desk([](Desk& desk) { return desk.serve_one(); })) {
      patience.renew();
      mark = {};
      continue;
    }
    const bool is_hot = patience.keep_polling();
    if (mark != Time()) meter.polled(patience.last_look() - mark);
    mark = patience.last_look();
    if (!is_hot) mark = meter.asleep_since(mark, [&] { sleep(patience.nap()); });
  }
}

}  // namespace fallow::runtime
