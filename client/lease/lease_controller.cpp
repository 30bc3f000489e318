#include "client/lease/lease_controller.hpp"

#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::client {

template <class Event>
void LeaseController::feed(const Event& event) {
  Actions actions;
  try {
    actions = event(Clock::now());
  } catch (const std::exception& failure) {
    actions = state_.end(as_error(failure), Clock::now());
  }
  carry_out(std::move(actions));
}

void LeaseController::carry_out(Actions actions) {
  // First, so that a caller whom an action wakes finds it up to date.
  const bool has_ended = state_.phase() >= LeaseState::Phase::releasing;
  snapshot().set_end(has_ended ? Time() : state_.ends().value_or(Time()));
  snapshot().set_short_for_share(!has_ended && state_.is_short_for_share());
  // An action may lead to an event, whose own actions then wait their turn.
  const bool is_nested = !actions_.empty();
  std::ranges::move(actions, std::back_inserter(actions_));
  if (is_nested) return;
  for (; !actions_.empty(); actions_.pop_front()) {
    try {
      std::visit([this](auto& order) { perform(order); }, actions_.front());
    } catch (const std::exception& failure) {
      // Out of memory, threads or descriptors.
      feed([&](Time now) { return state_.end(as_error(failure), now); });
    }
  }
  tick_ = control_.loop().at(state_.next_deadline(),
                             [this] { feed([this](Time now) { return state_.on_tick(now); }); });
  finish_if_released();
}

LeaseController::LeaseController(LeaseSpec spec, ControllerRef self, ControlLoop& control,
                                 rpc::Client& rpc, Dispatcher& dispatcher,
                                 WorkerDirectory& directory,
                                 std::shared_ptr<transport::Arena> arena,
                                 std::function<bool()> has_work)
    : spec_(std::move(spec)),
      self_(std::move(self)),
      control_(control),
      rpc_(rpc),
      dispatcher_(dispatcher),
      directory_(directory),
      state_(spec_, std::move(has_work), static_cast<std::uint32_t>(random_number()), Clock::now()),
      channels_(spec_, std::move(arena), dispatcher, directory, control.pool(),
                {[this](WorkerId worker, const std::optional<std::string>& problem) {
                   feed([&](Time now) { return state_.on_dialled(worker, problem, now); });
                 },
                 [this] { finish_if_released(); }}) {
  watchdog_.emplace(
      control.loop(), channels_, spec_.heartbeat_timeout,
      CallWatchdog::Handlers{
          [this](WorkerId worker, const StopRequest& request) { stop_worker(worker, request); },
          [this](WorkerId worker, std::uint64_t call) { report_stall(worker, call); }});
  self_.shared_->controller = this;
}

// The caller.

void LeaseController::start(Promise ready) {
  waiters_[kReady] = std::move(ready);
  watchdog_->check_stalls();
  feed([this](Time now) { return state_.on_tick(now); });
}

void LeaseController::release(Promise done) {
  released_ = std::move(done);
  feed([this](Time now) {
    return state_.end({ErrorCode::lease_ended, "the lease was released"}, now);
  });
}

void LeaseController::finish_if_released() {
  if (!released_ || state_.phase() != LeaseState::Phase::ended || !channels_.is_idle()) return;
  self_.shared_->controller = nullptr;
  tick_ = {};
  watchdog_.reset();
  evictions_.clear();
  // From a task of its own, since our callers still use this object.
  control_.loop().post([this, done = std::exchange(released_, {})] { flush_output(done); });
}

void LeaseController::extend(Duration more, Promise done) {
  const std::uint64_t number = waiters_.empty() ? kReady + 1 : waiters_.rbegin()->first + 1;
  waiters_[number] = std::move(done);
  feed([&](Time now) { return state_.extend(number, more, now); });
}

void LeaseController::flush_output(const Promise& done) {
  control_.after_output([done] { done->set_value(); });
}

void LeaseController::answer(std::uint64_t number, const std::optional<Error>& error) {
  const auto waiter = waiters_.extract(number);
  if (waiter.empty()) return;
  error ? waiter.mapped()->set_exception(std::make_exception_ptr(*error))
        : waiter.mapped()->set_value();
}

void LeaseController::perform(const action::RefuseCalls& order) {
  dispatcher_.refuse(order.why,
                     order.keeps_repeatable ? CallQueue::Keep::repeatable : CallQueue::Keep::none);
}

/// The executor tells of the end only once the memory is free, which takes a while.
void LeaseController::perform(const action::WarnOfReclaim& order) {
  directory_.warn(order.when);
  evictions_[order.when] = control_.loop().at(
      order.when, [this, why = order.why] { directory_.end({ErrorCode::reclaimed, why}); });
}

void LeaseController::perform(const action::Notice& order) {
  if (order.topic.empty() || topics_.insert(order.topic).second)
    control_.print([text = order.text] { notice(text); });
}

void LeaseController::perform(const action::End& order) {
  dispatcher_.refuse(order.why);
  directory_.end(order.why);
  answer(kReady, order.why);
}

// The manager.

void LeaseController::perform(action::SendRequest& order) {
  snapshot().reach(&detail::Milestones::asked);
  const auto on_end = [this](const std::optional<Error>& error) {
    request_.reset();
    feed([&](Time now) { return state_.on_request_ended(error, now); });
  };
  const auto on_event = [this](const v1::LeaseEvent& event) {
    feed([&](Time now) { return state_.on_lease_event(event, now); });
  };
  try {
    request_ = rpc_.acquire(control_.loop(), {on_event, on_end});
  } catch (const Error& error) {
    return on_end(error);  // munged is away.
  }
  request_->send(std::move(order.request));
}

void LeaseController::perform(const action::SendExtend& order) {
  control_.pool().run(
      [&rpc = rpc_, request = order.request] {
        rpc.extend(request);
        return true;
      },
      [shared = self_.shared_](const ErrorOr<bool>& outcome) {
        LeaseController* self = shared->controller;
        if (self == nullptr) return;
        const auto* error = std::get_if<Error>(&outcome);
        self->feed([&](Time now) {
          return self->state_.on_extend_answered(error ? std::optional(*error) : std::nullopt, now);
        });
      });
}

// Executors.

void LeaseController::perform(const action::OpenGrant& order) {
  snapshot().reach(&detail::Milestones::granted);
  const GrantNumber grant = order.grant;
  const auto give_up = [=, this](const Error& why) {
    feed([&](Time now) { return state_.give_up_grant(grant, why, now); });
  };
  try {
    grants_.try_emplace(
        grant, spec_, order, control_, rpc_,
        GrantClient::Handlers{
            [=, this](const v1::HostEvent& event) { on_host_event(grant, event); }, give_up,
            [=, this](const std::optional<Error>& error) {
              feed([&](Time now) { return state_.on_stream_ended(grant, error, now); });
            },
            [=, this](std::uint32_t index) { return state_.worker_at(grant, index); }});
  } catch (const Error& why) {
    give_up(why);
  }
}

void LeaseController::perform(action::SendToNode& order) {
  if (grants_.contains(order.grant)) grants_.at(order.grant).send(std::move(order.request));
}

void LeaseController::perform(const action::ReleaseGrant& order) {
  if (grants_.contains(order.grant)) return grants_.at(order.grant).close();
  feed([&](Time now) { return state_.on_stream_ended(order.grant, {}, now); });
}

void LeaseController::on_host_event(GrantNumber grant, const v1::HostEvent& event) {
  if (event.has_admitted()) snapshot().reach(&detail::Milestones::admitted);
  if (event.has_recalled()) {
    return channels_.confirm_recall(state_.worker_at(grant, event.recalled().worker()),
                                    {event.recalled().after(), event.recalled().up_to()},
                                    batch_results_in(event.recalled()));
  }
  if (!event.has_signaling())
    return feed([&](Time now) { return state_.on_host_event(grant, event, now); });
  const WorkerId worker = state_.worker_at(grant, event.signaling().worker());
  try {
    channels_.on_signal(worker, event.signaling().data());
  } catch (const std::exception& failure) {
    stop_worker(worker, {as_error(failure)});
  }
}

// Workers.

void LeaseController::perform(const action::Dial& order) {
  snapshot().reach(&detail::Milestones::loaded);
  channels_.dial(order);
}

void LeaseController::perform(const action::AddChannel& order) {
  const GrantClient& grant = grants_.at(grant_of(order.worker));
  WorkerEndpoint endpoint{.node = order.info.node,
                          .host = grant.node().host(),
                          .transports = spec_.transports,
                          .worker_id = order.worker,
                          .number = grant.number_of(index_of(order.worker)),
                          .channel = order.info.transport};
  std::erase_if(endpoint.transports, [&](const std::string& name) {
    return std::ranges::count(grant.node().transports(), name) == 0 ||
           is_skipped(name, spec_, grant.node());
  });
  endpoint.deliver = [self = self_, worker = order.worker](const wire::ClientSignal& signal) {
    self.post([worker, data = wire::encode(signal)](LeaseController& controller) {
      controller.send_signal(worker, data);
    });
  };
  snapshot().add_worker(order.worker, order.info);
  channels_.add(std::move(endpoint));
  snapshot().reach(&detail::Milestones::connected);
}

void LeaseController::perform(action::CloseChannel& order) {
  CloseReason& reason = order.reason;
  reason.client_was_suspended =
      (reason.code == ErrorCode::node_lost || reason.code == ErrorCode::timed_out) &&
      watchdog_->was_suspended_lately();
  if (reason.client_was_suspended) reason.cause += ", while this process was suspended";
  snapshot().remove_worker(order.worker);
  channels_.close(order.worker, std::move(reason));
}

void LeaseController::perform(const action::PauseChannel& order) {
  snapshot().change_worker(order.worker, [&](WorkerInfo& info) { info.paused = order.why; });
  channels_.pause(order.worker);
}

void LeaseController::perform(const action::PlaceChannel& order) {
  snapshot().change_worker(order.worker, [&](WorkerInfo& info) {
    info.paused.clear();
    info.cpus = order.cpus;
  });
  if (channels_.resume(order.worker, order.takes_calls)) watchdog_->check_timeouts();
}

void LeaseController::perform(const action::CheckPause& order) {
  if (!channels_.has_channel(order.worker)) return;
  const PausedWork work = channels_.look_at_paused(order.worker);
  feed([&](Time now) { return state_.on_pause_checked(order.worker, work, now); });
}

void LeaseController::stop_worker(WorkerId worker, const StopRequest& request) {
  feed([&](Time now) { return state_.stop_worker(worker, request, now); });
}

/// The executor knows a worker only by its position, which another may have taken.
void LeaseController::send_about(WorkerId worker, v1::HostRequest request) {
  if (channels_.has_channel(worker)) grants_.at(grant_of(worker)).send(std::move(request));
}

void LeaseController::recall(WorkerId worker, CallRange calls) {
  v1::HostRequest request;
  request.mutable_recall()->set_worker(index_of(worker));
  request.mutable_recall()->set_after(calls.after);
  request.mutable_recall()->set_up_to(calls.up_to);
  send_about(worker, std::move(request));
}

void LeaseController::report_stall(WorkerId worker, std::uint64_t call) {
  v1::HostRequest request;
  request.mutable_overdue()->set_worker(index_of(worker));
  request.mutable_overdue()->set_number(call);
  send_about(worker, std::move(request));
}

void LeaseController::send_signal(WorkerId worker, const std::string& data) {
  v1::HostRequest request;
  request.mutable_signaling()->set_worker(index_of(worker));
  request.mutable_signaling()->set_data(data);
  send_about(worker, std::move(request));
}

}  // namespace fallow::client
