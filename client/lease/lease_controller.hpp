#pragma once

#include <future>

#include "client/lease/call_watchdog.hpp"
#include "client/lease/controller_ref.hpp"
#include "client/lease/grant_client.hpp"

namespace fallow::client {

/// Drives a LeaseState: gives it the events and the time, and carries out its actions. All but the
/// constructor runs on the control loop.
class LeaseController : NonMovable {
 public:
  using Promise = std::shared_ptr<std::promise<void>>;

  LeaseController(LeaseSpec spec, ControllerRef self, ControlLoop& control, rpc::Client& rpc,
                  Dispatcher& dispatcher, WorkerDirectory& directory,
                  std::shared_ptr<transport::Arena> arena, std::function<bool()> has_work);

  /// `ready` once `min_workers` can take calls. It gets an error if they never will.
  void start(Promise ready);
  /// `done` once the workers are dead or fenced, and their output is written. Any thread may then
  /// destroy the controller.
  void release(Promise done);
  void extend(Duration more, Promise done);
  void flush_output(const Promise& done);
  void expect_timeout(Duration timeout) { watchdog_->expect_timeout(timeout); }
  void stop_worker(WorkerId worker, const StopRequest& request);
  void recall(WorkerId worker, CallRange calls);

 private:
  /// `event` takes the time, and returns what the state makes of it.
  template <class Event>
  void feed(const Event& event);
  void carry_out(Actions actions);
  void on_host_event(GrantNumber grant, const v1::HostEvent& event);
  void report_stall(WorkerId worker, std::uint64_t call);
  void send_signal(WorkerId worker, const std::string& data);
  void send_about(WorkerId worker, v1::HostRequest request);
  void finish_if_released();

  void perform(action::SendRequest& order);
  void perform(const action::CloseRequest& /*order*/) { request_.reset(); }
  void perform(const action::SendExtend& order);
  void perform(const action::OpenGrant& order);
  void perform(action::SendToNode& order);
  void perform(const action::ReleaseGrant& order);
  void perform(const action::DropGrant& order) { grants_.erase(order.grant); }
  void perform(const action::Dial& order);
  void perform(const action::CancelDial& order) { channels_.forget(order.worker); }
  void perform(const action::AddChannel& order);
  void perform(action::CloseChannel& order);
  void perform(const action::CheckTimeouts& /*order*/) { watchdog_->check_timeouts(); }
  void perform(const action::PauseChannel& order);
  void perform(const action::ThrottleChannel& order) {
    channels_.stop_clock(order.worker, Clock::now(), Clock::now() + order.time);
  }
  void perform(const action::PlaceChannel& order);
  void perform(const action::DropAwaitedObjects& order) {
    channels_.drop_awaited_objects(order.worker);
  }
  void perform(const action::ReserveChannel& order) {
    channels_.reserve(order.worker, order.is_reserved);
  }
  void perform(const action::CheckPause& order);
  void perform(const action::Ready& /*order*/) { answer(kReady, {}); }
  void perform(const action::RefuseCalls& order);
  void perform(const action::AnswerExtend& order) { answer(order.number, order.error); }
  void perform(const action::WarnOfReclaim& order);
  void perform(const action::Notice& order);
  void perform(const action::End& order);
  void answer(std::uint64_t number, const std::optional<Error>& error);
  LeaseSnapshot& snapshot() { return self_.shared_->snapshot; }

  static constexpr std::uint64_t kReady = 0;

  const LeaseSpec spec_;
  ControllerRef self_;
  ControlLoop& control_;
  rpc::Client& rpc_;
  Dispatcher& dispatcher_;
  WorkerDirectory& directory_;

  LeaseState state_;
  std::deque<Action> actions_;  ///< The first is being carried out.
  Subscription tick_;
  rpc::StreamPtr<v1::LeaseRequest> request_;
  std::map<GrantNumber, GrantClient> grants_;
  WorkerChannels channels_;
  std::optional<CallWatchdog> watchdog_;
  std::map<Time, Subscription> evictions_;
  std::map<std::uint64_t, Promise> waiters_;  ///< For readiness, and for each extension.
  Promise released_;
  std::set<std::string> topics_;  ///< Of the notices so far.
};

}  // namespace fallow::client
