#pragma once

#include "client/call/retry.hpp"
#include "client/lease/lease_state.hpp"
#include "tests/unit/simulation/node.hpp"

namespace fallow::sim {

/// The client's real LeaseState, with simulated channels and calls.
class Client {
 public:
  Client(client::LeaseSpec own_spec, Network& network, Manager& manager,
         std::map<std::string, Node>& nodes, Endpoints& endpoints)
      : spec(std::move(own_spec)),
        state(
            spec, [this] { return !is_idle(); }, network.pick(1000), network.now()),
        network_(network),
        manager_(manager),
        nodes_(nodes),
        endpoints_(endpoints) {}

  void tick() { apply(state.on_tick(network_.now())); }
  void release() { apply(state.end({ErrorCode::lease_ended, "released"}, network_.now())); }
  void extend() {
    if (!is_ready_ || spec.is_guest) return;
    unanswered_.insert(++last_extension_);
    apply(state.extend(last_extension_, 30s, network_.now()));
  }
  void submit() {
    if (!is_ready_) return;
    enqueue(calls_.emplace_back(Call{network_.pick(2) == 0}));
    dispatch();
  }
  /// As a timeout, a cancel or a broken channel would.
  void stop_a_worker() {
    if (channels_.empty()) return;
    const auto& [worker, channel] = *std::next(channels_.begin(), network_.pick(channels_.size()));
    const std::uint64_t call = network_.pick(channel.sent + 1);
    apply(state.stop_worker(worker, {{ErrorCode::timed_out, "too long"}, call}, network_.now()));
  }

  [[nodiscard]] bool is_idle() const {
    return std::ranges::all_of(calls_, [](const Call& call) { return call.has_ended; });
  }
  [[nodiscard]] unsigned paused() const {
    return static_cast<unsigned>(
        std::ranges::count_if(channels_, [](const auto& entry) { return entry.second.is_paused; }));
  }
  /// Whether a call waits though it has no paused worker, or could run again elsewhere.
  [[nodiscard]] bool has_needless_wait() const {
    return !queue_.empty() || std::ranges::any_of(channels_, [](const auto& entry) {
      const Channel& channel = entry.second;
      return channel.call != nullptr && (!channel.is_paused || channel.call->is_repeatable);
    });
  }
  void check() const {
    const client::LeaseStatus status = state.status();
    insist(status.connected == channels_.size(), "the state knows of every channel");
    insist(spec.is_guest || status.workers <= spec.workers,
           "a lease has no more than it asked for");
    insist(status.grants == grants_.size(), "every grant has a stream");
    const bool is_alive = state.phase() < client::LeaseState::Phase::releasing;
    insist(!is_alive || status.workers >= spec.workers || request_ ||
               state.next_deadline() <= network_.now() + 6s,
           "a lease that lacks workers asks for them");
  }
  void check_ended() const {
    insist(state.phase() == client::LeaseState::Phase::ended && channels_.empty() && !request_,
           "a released lease leaves nothing");
    insist(is_idle(), "every call ends");
    insist(unanswered_.empty(), "every extension is answered");
  }

  const client::LeaseSpec spec;
  client::LeaseState state;
  bool is_loss_forbidden = false;

 private:
  struct Call {
    bool is_repeatable;
    unsigned runs = 0;
    bool has_ended = false;
  };
  struct Channel {
    std::shared_ptr<Process> process;
    executor::ClientId client;
    std::uint64_t sent = 0;
    Call* call = nullptr;
    bool is_paused = false;
    bool is_reserved = false;
  };

  static void finish(Call& call) {
    insist(!std::exchange(call.has_ended, true), "every call ends once");
  }
  void enqueue(Call& call) {
    const bool is_refused = refusal_.why && !(refusal_.keeps_repeatable && call.is_repeatable);
    insist(!is_refused || !is_loss_forbidden, "fairness refuses no call");
    is_refused ? finish(call) : queue_.push_back(&call);
  }
  void dispatch() {
    for (auto& [worker, channel] : channels_) {
      if (channel.call != nullptr || channel.is_paused || channel.is_reserved || queue_.empty())
        continue;
      channel.call = queue_.front();
      queue_.pop_front();
      ++channel.sent;
      network_.soon([this, id = worker] { run(id); });
    }
  }
  void run(client::WorkerId worker) {
    if (!channels_.contains(worker)) return;
    const Channel& channel = channels_.at(worker);
    Process& process = *channel.process;
    if (!process.is_alive || !process.may_start_calls) return;
    if (process.is_frozen)
      return void(process.when_thawed.emplace_back([=, this] { run(worker); }));
    process.in_call_since = network_.now();
    ++process.calls.at(channel.client).started;
    insist(++channel.call->runs == 1 || channel.call->is_repeatable,
           "a call that is not repeatable runs once");
    network_.after(network_.pick(500) * 1ms, [=, this] { reply(worker); });
  }
  void reply(client::WorkerId worker) {
    if (!channels_.contains(worker) || !channels_.at(worker).process->is_alive) return;
    Process& process = *channels_.at(worker).process;
    if (process.is_frozen)
      return void(process.when_thawed.emplace_back([=, this] { reply(worker); }));
    process.in_call_since.reset();
    process.idle_since = network_.now();
    ++network_.counts["replies"];
    finish(*std::exchange(channels_.at(worker).call, nullptr));
    dispatch();
  }

  void apply(const client::Actions& actions) {
    for (const client::Action& action : actions)
      std::visit([this](const auto& order) { perform(order); }, action);
    dispatch();
  }

  void perform(const client::action::SendRequest& order) {
    perform(client::action::CloseRequest());
    request_ = manager_.acquire();
    request_->client.on_message = [this](const auto& event) {
      apply(state.on_lease_event(event, network_.now()));
    };
    request_->client.on_end = [this](const auto& error) {
      request_ = nullptr;
      apply(state.on_request_ended(error, network_.now()));
    };
    request_->send_up(order.request);
  }
  void perform(const client::action::CloseRequest& /*order*/) {
    if (request_) std::exchange(request_, nullptr)->abandon();
  }
  void perform(const client::action::SendExtend& order) {
    network_.soon([=, this] {
      const auto error = network_.fault(5) ? Error(ErrorCode::unreachable, "away")
                                           : manager_.extend(order.request);
      if (!error) ++network_.counts["extensions"];
      apply(state.on_extend_answered(error, network_.now()));
    });
  }
  void perform(const client::action::OpenGrant& order) {
    HostStream& stream = *(grants_[order.grant] = nodes_.at(order.node.name()).host());
    stream.client.on_message = [this, grant = order.grant](const auto& event) {
      apply(state.on_host_event(grant, event, network_.now()));
    };
    stream.client.on_end = [this, grant = order.grant](const auto& error) {
      apply(state.on_stream_ended(grant, error, network_.now()));
    };
  }
  void perform(const client::action::SendToNode& order) {
    grants_.at(order.grant)->send_up(order.request);
  }
  void perform(const client::action::ReleaseGrant& order) { grants_.at(order.grant)->close_up(); }
  void perform(const client::action::DropGrant& order) {
    grants_.extract(order.grant).mapped()->abandon();
  }
  void perform(const client::action::Dial& order) {
    const std::size_t endpoint = dials_[order.worker] = std::stoul(order.endpoint);
    network_.soon([=, this, worker = order.worker] {
      if (!dials_.contains(worker) || dials_.at(worker) != endpoint) return;
      const bool fails = !endpoints_[endpoint].first->is_alive || network_.fault(20);
      apply(state.on_dialled(worker, fails ? std::optional<std::string>("refused") : std::nullopt,
                             network_.now()));
    });
  }
  void perform(const client::action::CancelDial& order) {
    insist(!channels_.contains(order.worker), "a channel is closed, and not forgotten");
    dials_.erase(order.worker);
  }
  void perform(const client::action::AddChannel& order) {
    const auto [process, client] = endpoints_.at(dials_.extract(order.worker).mapped());
    insist(channels_.emplace(order.worker, Channel{process, client}).second,
           "a worker has one channel");
    ++network_.counts[spec.is_guest ? "guests' channels" : "owners' channels"];
    network_.soon([worker = process, own = client] { worker->on_connected(own); });
  }
  void perform(const client::action::CloseChannel& order) {
    insist(channels_.contains(order.worker), "a channel is closed once");
    const Channel channel = channels_.extract(order.worker).mapped();
    if (channel.call == nullptr) return;
    const client::Call real(0, {}, {}, {.repeatable = channel.call->is_repeatable});
    const client::RetryDecision decision = decide_retry(real, channel.sent, order.reason);
    insist(decision != client::RetryDecision::fail || !is_loss_forbidden, "fairness costs no call");
    if (decision == client::RetryDecision::fail) return finish(*channel.call);
    ++network_.counts["moved calls"];
    enqueue(*channel.call);
  }
  void perform(const client::action::PauseChannel& order) {
    channels_.at(order.worker).is_paused = true;
  }
  void perform(const client::action::ThrottleChannel& /*order*/) {}
  void perform(const client::action::PlaceChannel& order) {
    Channel& channel = channels_.at(order.worker);
    if (std::exchange(channel.is_paused, false)) channel.is_reserved = !order.takes_calls;
  }
  void perform(const client::action::ReserveChannel& order) {
    channels_.at(order.worker).is_reserved = order.is_reserved;
  }
  void perform(const client::action::CheckPause& order) {
    network_.soon([=, this] {
      if (!channels_.contains(order.worker)) return;
      client::PausedWork work;
      for (const auto& [worker, channel] : channels_) {
        work.is_any_running |= !channel.is_paused;
        work.is_any_idle |= !channel.is_paused && channel.call == nullptr;
        if (worker != order.worker || channel.call == nullptr) continue;
        work.oldest_call = channel.sent;
        work.may_repeat = channel.call->is_repeatable;
      }
      apply(state.on_pause_checked(order.worker, work, network_.now()));
    });
  }
  void perform(const client::action::Ready& /*order*/) {
    insist(!std::exchange(is_ready_, true), "a lease becomes ready once");
  }
  void perform(const client::action::RefuseCalls& order) {
    refusal_ = order;
    for (Call* call : std::exchange(queue_, {})) enqueue(*call);
  }
  void perform(const client::action::AnswerExtend& order) {
    insist(unanswered_.erase(order.number) == 1, "an extension is answered once");
  }
  void perform(const client::action::End& order) {
    insist(order.why.code() != ErrorCode::protocol, "no peer breaks the protocol");
    is_loss_forbidden = false;
    perform(client::action::RefuseCalls{order.why});
  }
  void perform(const auto& /*of no consequence here*/) {}

  Network& network_;
  Manager& manager_;
  std::map<std::string, Node>& nodes_;
  Endpoints& endpoints_;
  std::shared_ptr<RequestStream> request_;
  std::map<client::GrantNumber, std::shared_ptr<HostStream>> grants_;
  std::map<client::WorkerId, std::size_t> dials_;
  std::map<client::WorkerId, Channel> channels_;
  bool is_ready_ = false;
  client::action::RefuseCalls refusal_;
  std::list<Call> calls_;
  std::deque<Call*> queue_;
  std::uint64_t last_extension_ = 0;
  std::set<std::uint64_t> unanswered_;
};

}  // namespace fallow::sim
