#include "client/agent/state_client.hpp"

#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

constexpr Duration kHoldEvery = 1s;

struct Forgotten {
  std::mutex mutex;
  std::vector<std::string> histories;

  static Forgotten& get() {
    static auto* all = new Forgotten();  // A call's thread may outlast `main`.
    return *all;
  }
};

/// The agent answers a wait after a second at most, so this asks until the timeout.
wire::StateReply ask_until_timeout(UseState& request, const AgentClient::Meanwhile& meanwhile) {
  const auto agent = AgentClient::borrow();
  if (request.history.empty()) {
    request.history = agent->id();
    request.serial = agent->next_serial();
  } else {
    const std::lock_guard lock(Forgotten::get().mutex);
    if (request.operation.is_write()) request.forgotten.swap(Forgotten::get().histories);
  }
  for (const Time deadline = Clock::now() + request.operation.timeout;;) {
    request.operation.timeout = time_until(deadline);
    wire::StateReply reply = agent->ask(request, meanwhile);
    if (reply.is_true || reply.replayed_to || !request.operation.may_wait() ||
        Clock::now() >= deadline)
      return reply;
  }
}

}  // namespace

StateClient::StateClient() : holder_(random_hex(12)) {}

StateClient::~StateClient() {
  if (holding_) holding_->ended.raise();
}

StateClient& StateClient::of_this_process() {
  static std::atomic<StateClient*> current{new StateClient()};
  if (current.load()->fork_guard_.is_inherited()) current = new StateClient();
  return *current;
}

void StateClient::forget(const std::string& history) {
  const std::lock_guard lock(Forgotten::get().mutex);
  Forgotten::get().histories.push_back(history);
}

void StateClient::begin_holding() {
  const auto agent = std::make_shared<AgentClient>();
  agent->ask(Hold{holder_});
  holding_ = std::make_shared<Holding>();
  start_thread("fallow-locks", [agent, holding = holding_, holder = holder_] {
    while (!wait_readable(holding->ended.get(), Clock::now() + kHoldEvery)) {
      try {
        std::unique_lock lock(holding->mutex);
        const Hold hold{holder, holding->released};
        lock.unlock();
        agent->ask(hold);
        lock.lock();
        holding->released.erase(holding->released.begin(),
                                holding->released.begin() + std::ssize(hold.released));
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a write finds out what is lost.
      }
    }
  }).detach();
}

wire::StateReply StateClient::take_lock(UseState& request,
                                        const AgentClient::Meanwhile& meanwhile) {
  request.ticket = random_number();
  // A lock that came after an interrupt would be held for good, so that is looked for in between.
  for (const Time deadline = Clock::now() + request.operation.timeout;;) {
    UseState slice = request;
    slice.operation.timeout = std::min<Duration>(time_until(deadline), 200ms);
    wire::StateReply reply = ask_until_timeout(slice, {});
    if (reply.is_true) {
      const std::lock_guard lock(mutex_);
      locks_[reply.number] = {std::this_thread::get_id(), reply.replayed_to.has_value()};
    }
    if (reply.is_true || reply.replayed_to || Clock::now() >= deadline) return reply;
    if (meanwhile) meanwhile();
  }
}

wire::StateReply StateClient::end_lock(UseState& request) {
  std::unique_lock lock(mutex_);
  const auto held = locks_.extract(request.operation.number);
  lock.unlock();
  if (!held) return {};  // It is the parent's of a fork.
  request.fences.clear();
  wire::StateReply reply;
  try {
    reply = ask_until_timeout(request, {});
  } catch (const Error&) {
    const std::lock_guard releasing(holding_->mutex);
    holding_->released.push_back(held.key());
    throw;
  }
  if (!reply.is_true && !held.mapped().is_replayed)
    fail(ErrorCode::lease_ended,
         "the lock {} had passed to another, since this process was out of reach for too long",
         quote(request.operation.key));
  return reply;
}

wire::StateReply StateClient::perform(wire::StateOperation operation, const std::string& history,
                                      const AgentClient::Meanwhile& meanwhile) {
  UseState request{std::move(operation), history, 0, holder_};
  if (request.operation.what == FALLOW_DETAIL_STATE_UNLOCK) return end_lock(request);
  if (request.operation.what == FALLOW_DETAIL_STATE_LOCK) {
    if (const std::lock_guard lock(mutex_); !holding_) begin_holding();
    return take_lock(request, meanwhile);
  }
  if (const std::lock_guard lock(mutex_); request.operation.is_write()) {
    for (const auto& [fence, held] : locks_) {
      if (held.thread == std::this_thread::get_id()) request.fences.push_back(fence);
    }
  }
  return ask_until_timeout(request, meanwhile);
}

}  // namespace fallow::agent
