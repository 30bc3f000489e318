#include "client/lease/keeper.hpp"

#include <filesystem>
#include <random>

#include "common/base/text.hpp"
#include "common/net/host_list.hpp"
#include "common/rpc/image_messages.hpp"

namespace fallow::client {
namespace {

/// If this many nodes fail a lease before it is ready, the fault is hardly theirs.
constexpr int kMostEarlySetbacks = 8;
constexpr std::size_t kMostAvoided = 64;
/// Nodes take this long to find a manager that has restarted.
constexpr Duration kKeepTryingFor = 3s;

bool may_pass(const Error& error) {
  return error.code() == ErrorCode::no_capacity || error.code() == ErrorCode::node_lost ||
         error.code() == ErrorCode::unreachable;
}

}  // namespace

ControlLoop::ControlLoop(LeaseSpec spec, std::shared_ptr<detail::Connection> connection,
                         EventLoop& loop, Dispatcher& dispatcher, WorkerDirectory& registry,
                         const std::shared_ptr<transport::Arena>& arena)
    : spec_(std::move(spec)),
      connection_(std::move(connection)),
      loop_(loop),
      dial_context_{arena, spec_.secret, spec_.options.workers},
      dialer_(loop_, dial_context_),
      quarters_{spec_,
                loop_,
                connection_->rpc(),
                dispatcher,
                dialer_,
                console_,
                arena,
                registry,
                postman(),
                SuspensionDetector(2 * connection_->rpc().heartbeat_timeout())},
      thread_(start_thread("fallow-lease", [this] { run(); })) {}

ControlLoop::~ControlLoop() {
  loop_.post([this] {
    is_released_ = true;
    end({ErrorCode::lease_ended, "the lease was released"});
    review();
  });
  thread_.join();
  loop_.mailbox()->close();
}

void ControlLoop::run() {
  loop_.post([this] {
    ask();
    look_for_stalls();
  });
  while (!is_released_ || !crews_.empty()) {
    try {
      loop_.run();
    } catch (const std::exception& failure) {
      end(as_error(failure));  // Out of memory, threads or descriptors.
    }
  }
}

Quarters::Postman ControlLoop::postman() {
  return [this, mailbox = loop_.mailbox()](std::uint64_t worker_id, std::string signal) {
    mailbox->post([this, worker_id, signal = std::move(signal)] {
      for (const auto& crew : crews_) crew->pass_on(worker_id, signal);
    });
  };
}

template <class Question>
auto ControlLoop::ask_loop(const Question& question) {
  const auto task = std::make_shared<std::packaged_task<decltype(question())()>>(question);
  auto answer = task->get_future();
  loop_.post([task] { (*task)(); });
  return answer.get();
}

void ControlLoop::wait_until_ready(const std::function<void()>& meanwhile) {
  while (meanwhile && readiness_.wait_for(50ms) != std::future_status::ready) meanwhile();
  readiness_.get();
}

Duration ControlLoop::term() {
  return ask_loop([this] { return term_; });
}

std::vector<WorkerInfo> ControlLoop::workers() {
  return ask_loop([this] {
    std::vector<WorkerInfo> found;
    for (const auto& crew : crews_) crew->list_workers(found);
    return found;
  });
}

detail::Milestones ControlLoop::milestones() {
  return ask_loop([this] { return quarters_.milestones; });
}

void ControlLoop::flush_output() {
  std::promise<void> written;
  loop_.post([&] { console_.post([&] { written.set_value(); }); });
  written.get_future().wait();
}

Duration ControlLoop::time_left() {
  return ask_loop([this] { return ended_ ? Duration(0) : time_until(ends_.value()); });
}

void ControlLoop::extend(Duration more) {
  if (spec_.is_guest) fail(ErrorCode::forbidden, "only the lease's owner can extend it");
  const auto current_end = [this] {
    if (ended_) throw Error(*ended_);
    return ends_.value();
  };
  const Time ends = std::min(ask_loop(current_end) + more, Clock::now() + kForever);
  const auto compose = [&] {
    v1::ExtendRequest request;
    request.set_lease(spec_.id);
    request.set_time_left_ms(to_milliseconds(time_until(ends)));
    for (const auto& crew : crews_) {
      if (crew->is_admitted()) request.add_grants(crew->grant());
    }
    return request;
  };
  for (const Time deadline = Clock::now() + kKeepTryingFor;; std::this_thread::sleep_for(100ms)) {
    try {
      connection_->rpc().extend(ask_loop(compose));
      break;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unreachable || Clock::now() > deadline) throw;
    }
  }
  ask_loop([&] { set_end(std::max(current_end(), ends)); });
}

void ControlLoop::set_end(Time ends) {
  ends_ = ends;
  expiry_ =
      loop_.at(ends, [this] { end({ErrorCode::lease_ended, "the lease reached its time limit"}); });
}

void ControlLoop::expect_timeout(Duration timeout) {
  loop_.post([=, this] {
    if (timeout >= shortest_timeout_) return;
    shortest_timeout_ = timeout;
    enforce_timeouts();
  });
}

/// A call tells us nothing as it starts. But none can fall due sooner than the shortest timeout.
void ControlLoop::enforce_timeouts() {
  const Time now = Clock::now();
  Time next = now + std::max<Duration>(shortest_timeout_, 1ms);
  for (const auto& crew : crews_) next = std::min(next, crew->enforce_timeouts(now));
  timeouts_ = loop_.at(next, [=, this] {
    quarters_.suspension.on_timer(Clock::now(), next);
    enforce_timeouts();
  });
}

void ControlLoop::look_for_stalls() {
  for (const auto& crew : crews_) crew->look_for_stalls();
  const Time next = Clock::now() + connection_->rpc().heartbeat_timeout() / 2;
  quarters_.suspension.on_tick(Clock::now(), next);
  stalls_ = loop_.at(next, [this] { look_for_stalls(); });
}

void ControlLoop::complain(std::uint64_t worker_id, const StopRequest& request) {
  for (const auto& crew : crews_) crew->complain(worker_id, request);
}

void ControlLoop::recall(std::uint64_t worker_id, CallRange calls) {
  for (const auto& crew : crews_) crew->recall(worker_id, calls);
}

void ControlLoop::ask() {
  if (spec_.is_guest) return look_around();
  quarters_.reach(&detail::Milestones::asked);
  // Replacing the request would withdraw the grants that are still on their way to admission.
  if (total(&Crew::is_admitted) < crews_.size()) return ask_again_soon();
  request_.reset();
  ungranted_ = spec_.workers - total(&Crew::size);
  if (ungranted_ == 0) return;

  const LeaseOptions& options = spec_.options;
  v1::LeaseRequest request;
  request.set_lease(spec_.id);
  request.set_label(printable(std::filesystem::path(spec_.code.name).filename().string()));
  request.set_workers(ungranted_);
  request.set_min_workers(ends_ ? 0 : spec_.min_workers);
  request.set_is_memory(spec_.layout.has_value());
  if (!spec_.layout)
    request.set_cores_per_worker(static_cast<std::uint32_t>(options.cores_per_worker));
  request.set_spread(options.spread);
  request.set_memory_per_worker(options.memory);
  request.set_most_memory_per_worker(memory_granted_);
  request.set_time_limit_ms(
      to_milliseconds(ends_ ? std::max<Duration>(time_until(*ends_), 1ms) : options.time_limit));
  request.set_wait_ms(
      to_milliseconds(was_heard_ ? time_until(short_since_ + options.wait) : options.wait));
  request.set_refill(was_heard_);
  request.set_account(options.account);
  request.set_partition(options.partition);
  request.set_call_length_ms(to_milliseconds(options.call_length));
  *request.mutable_needs() = rpc::to_wire(spec_.sandbox.points);
  request.mutable_nodes()->Add(options.nodes.begin(), options.nodes.end());
  request.mutable_exclude()->Add(options.exclude.begin(), options.exclude.end());
  for (const std::string& node : failed_nodes_) request.add_avoid(node);
  try {
    request_ =
        connection_->rpc().acquire(loop_, {[this](const auto& event) { on_event(event); },
                                           [this](const auto& error) { on_request_ended(error); }});
  } catch (const Error& error) {
    return on_request_ended(error);  // munged is away.
  }
  request_->send(std::move(request));
}

void ControlLoop::ask_again_soon() {
  Duration pause = std::min<Duration>(10ms * (1 << std::min(setbacks_, 10)), 2s);
  // Guests come by the thousand, and must not all ask again at one time.
  if (spec_.is_guest) pause += pause * (std::random_device()() % 200) / 100;
  retry_ = loop_.after(pause, [this] { ask(); });
}

void ControlLoop::on_event(const v1::LeaseEvent& event) {
  was_heard_ = true;
  if (event.has_waiting()) {
    shortage_ = printable(event.waiting());
    announcement_ = loop_.after(1s, [this] {
      if (has_had_a_worker_) return;
      console_.notice(fmt::format("waiting up to {} for {}: {}",
                                  format_duration(spec_.options.wait),
                                  quarters_.is_ready ? "a worker" : "a lease", shortage_));
    });
  }
  if (event.has_begun() && !ends_) {
    term_ = from_milliseconds(event.begun().time_limit_ms());
    set_end(Clock::now() + term_);
  }
  if (event.has_grant()) {
    announcement_ = {};
    take_up(event.grant());
  }
  review();
}

void ControlLoop::on_request_ended(const std::optional<Error>& error) {
  request_.reset();
  const Error why = error.value_or(Error(ErrorCode::unreachable, "the manager has stopped"));
  // A manager that has answered once is worth waiting for: it may be restarting.
  const bool may_return = why.code() == ErrorCode::unreachable && was_heard_ &&
                          Clock::now() < short_since_ + spec_.options.wait;
  if (why.code() == ErrorCode::cancelled) return end({ErrorCode::lease_ended, why.what()});
  if (spec_.layout && std::string_view(why.what()).ends_with("of at least one core"))
    return end({ErrorCode::version_mismatch, "the manager is too old to lease memory. Upgrade it"});
  if (!ends_ && !may_return) return end(why);
  shortage_ = why.what();
  ++setbacks_;
  ask_again_soon();
}

void ControlLoop::take_up(const v1::LeaseEvent::Grant& grant) {
  if (!ends_ || grant.workers() == 0 || grant.workers() > ungranted_) {
    return end({ErrorCode::protocol, "the manager granted what was not asked for"});
  }
  const auto has_it = [&](const auto& names) { return names_node(names, grant.node().name()); };
  if (has_it(spec_.options.exclude) ||
      !(spec_.options.nodes.empty() || has_it(spec_.options.nodes)))
    return end({ErrorCode::version_mismatch,
                "the manager is too old to heed `nodes` and `exclude`. Upgrade it"});
  ungranted_ -= grant.workers();
  if (memory_granted_ == 0 || grant.memory_per_worker() < memory_granted_)
    memory_granted_ = grant.memory_per_worker();
  if (spec_.options.memory != 0 && !spec_.layout && grant.node().limits() == "rlimits" &&
      !std::exchange(has_told_of_rlimits_, true)) {
    console_.notice(
        fmt::format("{} has no cgroups to use, so an rlimit holds the workers' memory, and counts "
                    "what they reserve",
                    printable(grant.node().name())));
  }
  const auto place = crews_.emplace(crews_.end());
  const auto on_over = [this, place,
                        node = grant.node().name()](const std::optional<Error>& failure) {
    crews_.erase(place);
    if (failure) on_crew_failed(node, *failure);
    review();
  };
  try {
    *place = std::make_unique<Crew>(
        quarters_, grant,
        Crew::Handlers{[this] { review(); }, [this](const std::string& why) { on_reclaim(why); },
                       [this](const std::string& why, Duration left) { on_notice(why, left); },
                       on_over});
  } catch (const std::exception& failure) {
    on_over(as_error(failure));
  }
}

/// Whether to stop trying to start. A lease that has worked once keeps trying.
bool ControlLoop::is_hopeless(const Error& why, bool node_failed_before) const {
  if (quarters_.is_ready && (has_had_a_worker_ || may_pass(why))) return false;
  if (why.code() == ErrorCode::bad_code || why.code() == ErrorCode::out_of_memory) return true;
  // The manager grants a node that has failed us only when it has no other.
  return setbacks_ >= kMostEarlySetbacks ||
         (node_failed_before && (!may_pass(why) || setbacks_ >= 3));
}

void ControlLoop::on_crew_failed(const std::string& node, const Error& why) {
  if (ended_) return;
  if (why.code() == ErrorCode::reclaimed) return on_reclaim(why.what());
  // Other memory would not have the data.
  if (spec_.layout && quarters_.is_ready && why.code() != ErrorCode::cancelled) return end(why);
  if (spec_.is_guest) return on_shut_out(node, why);
  ++setbacks_;
  if (why.code() == ErrorCode::cancelled) return end({ErrorCode::lease_ended, why.what()});
  // A node that missed an extension ends its part early, and is replaced like any other.
  const bool has_expired = why.code() == ErrorCode::lease_ended && time_until(ends_.value()) < 1s;
  const bool failed_before = std::erase(failed_nodes_, node) > 0;
  failed_nodes_.push_back(node);
  if (failed_nodes_.size() > kMostAvoided) failed_nodes_.pop_front();
  const bool is_of_no_use = !quarters_.is_ready || total(&Crew::worker_count) == 0;
  if ((why.code() == ErrorCode::init_failed && is_of_no_use) || has_expired ||
      is_hopeless(why, failed_before))
    return end(why);
  if (std::exchange(shortage_, why.what()) != why.what() && quarters_.is_ready) {
    console_.notice(fmt::format("{}. Asking for other workers", why.what()));
  }
  ask_again_soon();
}

/// It is routine: nobody is told, and the node has not failed.
void ControlLoop::on_reclaim(const std::string& why) {
  if (ended_) return;
  if (spec_.layout && quarters_.is_ready) return end({ErrorCode::reclaimed, why});
  was_reclaimed_ = true;
  shortage_ = why;
  // A job takes many cores at once, and one request will do for all.
  retry_ = loop_.after(5ms, [this] { ask(); });
  review();
}

/// The executor tells of the end only once the memory is free, which takes a while.
void ControlLoop::on_notice(const std::string& why, Duration left) {
  if (!quarters_.is_ready || Clock::now() + left >= evicted_at_) return;
  quarters_.registry.warn(evicted_at_ = Clock::now() + left);
  eviction_ =
      loop_.at(evicted_at_, [=, this] { quarters_.registry.end({ErrorCode::reclaimed, why}); });
}

/// Draws the consequences of any change.
void ControlLoop::review() {
  if (is_released_ && crews_.empty()) loop_.stop();
  if (ended_ || !ends_) return;
  const bool is_all_admitted = total(&Crew::is_admitted) == crews_.size();
  if (ungranted_ == 0 && is_all_admitted && !spec_.is_guest) request_.reset();

  const unsigned worker_count = total(&Crew::worker_count);
  if (worker_count > 0) has_had_a_worker_ = true;
  if (worker_count == spec_.workers) {
    setbacks_ = 0;
    was_reclaimed_ = false;
  }
  const bool has_enough =
      spec_.is_guest ? has_looked_around_ && is_all_admitted && worker_count == total(&Crew::size)
                     : worker_count >= spec_.min_workers;
  if (!quarters_.is_ready && has_enough) {
    quarters_.is_ready = true;
    ready_.set_value();
  }

  const unsigned needed = quarters_.is_ready ? 1 : spec_.min_workers;
  if (!std::exchange(was_short_, worker_count < needed)) short_since_ = Clock::now();
  if (total(&Crew::size) >= needed) {
    patience_ = {};
    quarters_.dispatcher.refuse({});
    return;
  }
  // Grants may be on their way, even to a lease that has no time left to wait.
  patience_ = loop_.at(std::max(short_since_ + spec_.options.wait, Clock::now() + 1s),
                       [this] { run_out_of_patience(); });
}

void ControlLoop::run_out_of_patience() {
  const Error why = make_error(ErrorCode::no_capacity, "the lease has had no {} for {}: {}",
                               spec_.layout ? "memory" : "worker",
                               format_duration(Clock::now() - short_since_), shortage_);
  if (!quarters_.is_ready) return end(why);
  using Spare = CallQueue::Spare;
  quarters_.dispatcher.refuse(why, was_reclaimed_ ? Spare::repeatable : Spare::none);
  if (was_reclaimed_ && std::exchange(told_of_wait_since_, short_since_) != short_since_)
    console_.notice(fmt::format("{}. Repeatable calls wait on, up to its time limit", why.what()));
}

void ControlLoop::end(const Error& why) {
  if (ended_) return;
  ended_ = why;
  request_.reset();
  for (Subscription* timer : {&announcement_, &retry_, &patience_, &expiry_, &timeouts_, &stalls_})
    *timer = {};
  quarters_.dispatcher.refuse(why);
  quarters_.registry.end(why);
  for (const auto& crew : crews_) crew->release(why);
  if (!std::exchange(quarters_.is_ready, true)) ready_.set_exception(std::make_exception_ptr(why));
}

}  // namespace fallow::client
