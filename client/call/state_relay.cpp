#include "client/call/state_relay.hpp"

#include <condition_variable>

#include "client/agent/state_client.hpp"
#include "common/base/secret.hpp"

namespace fallow::client {

StateHistory::StateHistory() : id_(random_hex(12)) {}

StateHistory::~StateHistory() {
  if (has_writes_ && !is_lasting_) agent::StateClient::forget(id_);
}

struct StateRelay::Shared {
  std::mutex mutex;
  std::condition_variable change;
  std::optional<wire::StateOperation> operation;
  std::string reply;
  std::atomic<bool> has_ended{false};
};

StateRelay& StateRelay::of(Checkpoints& call) {
  if (!call.state_history) call.state_history = std::make_shared<StateHistory>();
  if (!call.state_relay) call.state_relay = std::make_shared<StateRelay>(call.state_history);
  return *call.state_relay;
}

StateRelay::StateRelay(std::shared_ptr<StateHistory> history)
    : history_(std::move(history)), shared_(std::make_shared<Shared>()) {
  start_thread("fallow-state", [shared = shared_, id = history_->id()] {
    serve(*shared, id);
  }).detach();
}

StateRelay::~StateRelay() {
  const std::lock_guard lock(shared_->mutex);
  shared_->has_ended = true;
  shared_->change.notify_one();
}

void StateRelay::send(ByteView operation) {
  auto decoded = wire::decode<wire::StateOperation>(
      {reinterpret_cast<const char*>(operation.data()), operation.size()});
  if (decoded.is_write()) history_->on_write();
  const std::lock_guard lock(shared_->mutex);
  shared_->operation = std::move(decoded);
  shared_->reply.clear();
  shared_->change.notify_one();
}

ByteView StateRelay::reply() {
  const std::lock_guard lock(shared_->mutex);
  return std::as_bytes(std::span(shared_->reply));
}

void StateRelay::serve(Shared& shared, const std::string& history) {
  agent::StateClient client;
  const auto check_try = [&] {
    if (shared.has_ended) fail(ErrorCode::cancelled, "the call has ended");
  };
  for (std::unique_lock lock(shared.mutex);;) {
    shared.change.wait(lock, [&] { return shared.operation || shared.has_ended; });
    if (shared.has_ended) return;
    wire::StateOperation operation = *std::exchange(shared.operation, std::nullopt);
    lock.unlock();
    wire::StateReply reply;
    try {
      reply = client.perform(std::move(operation), history, check_try);
    } catch (const std::exception& failure) {
      reply = wire::StateReply::of(as_error(failure));
    }
    lock.lock();
    // The channel may be reading one, if the worker has sent a request out of turn.
    if (shared.reply.empty()) shared.reply = wire::encode(reply);
  }
}

}  // namespace fallow::client
