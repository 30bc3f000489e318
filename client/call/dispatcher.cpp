#include "client/call/dispatcher.hpp"

#include <ranges>

#include "common/base/secret.hpp"
#include "common/base/spin_backoff.hpp"

namespace fallow::runtime {
namespace {

using State = Seat::State;

/// How long a waiting caller polls. It outlasts a wake-up, or both ends would sleep on every call.
constexpr Duration kCallerHotFor = 200us;
/// A sleeper looks around this often, so a lost wake-up could cost time but never hang a call.
constexpr Duration kLongestSleep = 250ms;
/// The same, while calls wait at the worker behind another.
constexpr Duration kRecallSleep = 5ms;
/// How long a cancelled call may go on before its worker is killed.
constexpr Duration kCancelGrace = 100ms;

/// How long a call waits at a worker that has other clients, before it tries another.
constexpr Duration kHeldUpAfter = 2ms;

constexpr Time kNever = Time::max();

}  // namespace

Dispatcher::Dispatcher(std::shared_ptr<Attendant> attendant, std::vector<std::string> functions,
                       std::size_t seats, std::size_t most_queued, Petitions petitions,
                       bool is_shared)
    : seats_(seats),
      catalog_(std::move(functions)),
      queue_(catalog_, most_queued),
      petitions_(std::move(petitions)),
      attendant_(std::move(attendant)),
      is_shared_(is_shared) {
  // Or all who share a lease would begin with the same worker.
  if (is_shared) turn_ = random_number() % seats;
  attendant_->add(*this);
}

Dispatcher::~Dispatcher() { attendant_->remove(*this); }

// Using a seat.

/// Runs `action` on a seat that we own. If its channel fails, the keeper gets the seat, `held`
/// becomes null, and the calls on it wait for the keeper's verdict. This is the one failure path.
template <class Use>
bool Dispatcher::use(Seat*& held, const Use& action) {
  try {
    if (!held->wanted_back.load(std::memory_order_relaxed)) return action(*held);
  } catch (const std::exception& failure) {
    petitions_.stop(held->tenant, {as_error(failure)});
  }
  std::exchange(held, nullptr)->state.store(State::broken, std::memory_order_release);
  return false;
}

void Dispatcher::start(Seat& seat, Call& call) {
  call.seat.store(&seat, std::memory_order_release);
  seat.channel->start(call);
}

void Dispatcher::requeue(Call& call) {
  call.oldest_as = 0;
  call.seat = nullptr;
  queue_.push_front(call);
  attendant_->summon();
}

/// Returns whether the seat needs another look soon, even if no reply comes.
bool Dispatcher::recall_if_stuck(Seat& seat) {
  if (is_shared_) return recall_if_held_up(seat);
  Flights& flights = seat.channel->flights();
  if (!flights.has_followers()) return false;
  if (const auto stuck = flights.find_stuck(Clock::now())) petitions_.recall(seat.tenant, *stuck);
  return true;
}

/// A channel stays closed to us until its worker has skipped what was recalled. So a call tries
/// each worker once, and after that moves only to one that has just been free.
bool Dispatcher::recall_if_held_up(Seat& seat) {
  Flights& flights = seat.channel->flights();
  const Call* call = flights.empty() ? nullptr : flights.oldest().call;
  if (call == nullptr) return false;
  const auto is_idle = [](const Seat& other) { return other.state == State::idle; };
  if (!call->cancelled && std::ranges::none_of(seats(), is_idle)) return true;
  // Ever more patient, or busy workers could pass it back and forth for ever.
  const std::size_t extra = call->moves - std::min<std::size_t>(call->moves, seated_);
  const Duration patience =
      call->cancelled ? 0s : kHeldUpAfter * (1 << std::min<std::size_t>(extra, 20));
  if (const auto held_up = flights.find_held_up(Clock::now(), patience))
    petitions_.recall(seat.tenant, *held_up);
  return true;
}

bool Dispatcher::serve(Seat& seat) {
  bool progressed = seat.channel->poll();
  while (!queue_.empty() && seat.is_open() && seat.channel->flights().accepts()) {
    Call* call = queue_.pop();
    if (call == nullptr) break;
    start(seat, *call);
    progressed = true;
  }
  return progressed;
}

void Dispatcher::leave(Seat& seat) {
  if (seat.channel->idle()) {
    seat.state.store(seat.rest(), std::memory_order_release);
    return;
  }
  seat.visited.store(true, std::memory_order_relaxed);
  seat.state.store(State::busy, std::memory_order_release);
  attendant_->nudge();
}

bool Dispatcher::serve_and_leave(Seat& seat) {
  Seat* held = &seat;
  const bool progressed = use(held, [this](Seat& own) { return serve(own); });
  if (held != nullptr) leave(seat);
  // A sleeper whose call has just been sent needs somebody to watch for the reply.
  if (progressed && sleepers_.load(std::memory_order_relaxed) > 0) attendant_->summon();
  return progressed;
}

bool Dispatcher::serve_all() {
  bool progressed = false;
  for (Seat& seat : seats()) {
    if (seat.take() && serve_and_leave(seat)) progressed = true;
  }
  return progressed;
}

// Starting calls.

Seat* Dispatcher::take_any_idle() {
  const std::span all = seats();
  for (std::size_t i = 1; i <= all.size(); ++i) {
    const std::size_t index = (last_seat + i) % all.size();
    if (all[index].take(State::idle)) {
      last_seat = index;
      return &all[index];
    }
  }
  return nullptr;
}

std::size_t Dispatcher::finish_exchange(Seat& seat, const Ask& ask, const Policy& policy) {
  Call call(ask.function, ask.input, ask.output, policy);
  call.seat.store(&seat, std::memory_order_relaxed);
  Seat* held = &seat;
  std::exception_ptr failure;
  try {
    seat.channel->adopt(call);  // It is out already, even if the seat is wanted back.
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) use(held, [&](Seat&) -> bool { std::rethrow_exception(failure); });
  wait_from(held, call, kNever);
  if (call.error) std::rethrow_exception(call.error);
  return call.written;
}

std::size_t Dispatcher::call_slowly(const Ask& ask, const Policy& policy) {
  Call call(ask.function, ask.input, ask.output, policy);
  run(call);
  return call.written;
}

void Dispatcher::run(Call& call) {
  Seat* held = queue_.empty() ? take_idle() : nullptr;
  bool started = false;
  if (held != nullptr) {
    use(held, [&](Seat& seat) {
      started = true;
      start(seat, call);
      return seat.channel->spin();
    });
  }
  if (!started) enqueue(call);
  wait_from(held, call, kNever);
  if (call.error) std::rethrow_exception(call.error);
}

void Dispatcher::submit(Call& call) {
  call.is_pipelined = true;
  if (!queue_.empty() || !try_start(call)) enqueue(call);
}

bool Dispatcher::try_submit(Call& call) {
  call.is_pipelined = true;
  if (!queue_.empty()) serve_all();
  return queue_.empty() && try_start(call);
}

std::size_t Dispatcher::count_idle() {
  serve_all();
  return static_cast<std::size_t>(
      std::ranges::count_if(seats(), [](const Seat& seat) { return seat.state == State::idle; }));
}

bool Dispatcher::has_work() {
  return !queue_.empty() || std::ranges::any_of(seats(), [](const Seat& seat) {
    return seat.state != State::idle && seat.state != State::empty;
  });
}

/// Offers the call to each worker in turn, starting after the one that took the last.
bool Dispatcher::try_start(Call& call) {
  const std::span all = seats();
  std::size_t index = turn_.load(std::memory_order_relaxed);
  bool started = false;
  for (std::size_t i = 0; i < all.size() && !started; ++i) {
    index = index + 1 < all.size() ? index + 1 : 0;
    Seat* held = &all[index];
    if (!held->is_open() || !held->take()) continue;
    use(held, [&](Seat& seat) {
      if (!seat.channel->flights().accepts()) seat.channel->poll();
      started = seat.channel->flights().accepts();
      if (started) start(seat, call);
      return started;
    });
    if (held != nullptr) leave(*held);
  }
  turn_.store(index, std::memory_order_relaxed);
  return started;
}

void Dispatcher::reserve(std::size_t index, bool is_reserved) {
  Seat& seat = seats_[index];
  seat.is_reserved = is_reserved;
  if (seat.take()) serve_and_leave(seat);
}

bool Dispatcher::start_at(std::size_t index, std::uint64_t tenant, Call& call) {
  Seat* held = &seats_[index];
  if (!held->take()) return false;
  bool started = false;
  use(held, [&](Seat& seat) {
    seat.channel->poll();
    started = seat.tenant == tenant && seat.channel->idle();
    if (started) start(seat, call);
    return started;
  });
  if (started) seats_[index].is_reserved = false;
  if (held != nullptr) leave(*held);
  return started;
}

void Dispatcher::enqueue(Call& call) {
  for (Patience patience(kCallerHotFor); queue_.full();) {
    if (serve_all()) {
      patience.renew();
    } else if (!patience.keep_polling()) {
      sleep_with_help([this] { queue_.wait_for_room(kLongestSleep); });
    }
  }
  queue_.push_back(call);
  attendant_->nudge();
  // One worker each time keeps them all fed while the caller does nothing but submit.
  if (const std::span all = seats(); !all.empty()) {
    Seat& seat = all[turn_.fetch_add(1, std::memory_order_relaxed) % all.size()];
    if (seat.take()) serve_and_leave(seat);
  }
}

// Waiting.

bool Dispatcher::wait_from(Seat* held, Call& call, Time deadline) {
  for (Patience patience(kCallerHotFor); !call.done();) {
    Seat* home = call.seat.load(std::memory_order_acquire);
    if (held != nullptr && held != home) serve_and_leave(*std::exchange(held, nullptr));
    if (held == nullptr && home != nullptr && home->take()) held = home;

    bool progressed = held != nullptr && use(held, [&](Seat& seat) {
                        return serve(seat) || (deadline == kNever && seat.channel->spin());
                      });
    if (call.done()) break;
    if (!queue_.empty() && serve_all()) progressed = true;

    if (deadline != kNever && Clock::now() >= deadline) break;
    if (progressed) {
      patience.renew();
    } else if (!patience.keep_polling()) {
      doze(held, call, std::min(time_until(deadline), kLongestSleep));
    }
  }
  if (held != nullptr) leave_after_wait(*held);
  return call.done();
}

void Dispatcher::leave_after_wait(Seat& seat) {
  if (queue_.empty() && sleepers_.load(std::memory_order_relaxed) == 0) return leave(seat);
  serve_and_leave(seat);
  if (seat.state.load(std::memory_order_relaxed) == State::busy && sleepers_ > 0)
    attendant_->summon();
}

template <class Sleep>
void Dispatcher::sleep_with_help(const Sleep& sleep) {
  ++sleepers_;
  attendant_->summon();
  sleep();
  --sleepers_;
}

void Dispatcher::doze(Seat*& held, Call& call, Duration timeout) {
  if (held == nullptr) {
    sleep_with_help([&] { call.park(timeout); });
    return;
  }
  const auto sleep_on_channel = [&] {
    use(held, [&](Seat& seat) {
      seat.channel->sleep(recall_if_stuck(seat) ? std::min(timeout, kRecallSleep) : timeout);
      return false;
    });
  };
  // In a shared lease, another channel may be about to say that its worker is free.
  if ((queue_.empty() && !is_shared_) || seats().size() == 1) {
    sleep_on_channel();
  } else {
    sleep_with_help(sleep_on_channel);
  }
}

bool Dispatcher::await(std::span<Dispatcher* const> dispatchers,
                       const std::function<bool()>& is_over,
                       const std::function<void(Duration)>& park, Time deadline) {
  for (Patience patience(kCallerHotFor); !is_over();) {
    for (Dispatcher* dispatcher : dispatchers) {
      if (dispatcher->serve_all()) patience.renew();
    }
    if (is_over()) break;
    if (deadline != kNever && Clock::now() >= deadline) return false;
    if (patience.keep_polling()) continue;
    for (Dispatcher* dispatcher : dispatchers) {
      ++dispatcher->sleepers_;
      dispatcher->attendant_->summon();
    }
    park(std::min(time_until(deadline), kLongestSleep));
    for (Dispatcher* dispatcher : dispatchers) --dispatcher->sleepers_;
  }
  return true;
}

void Dispatcher::cancel(std::span<Call* const> calls) {
  std::vector<std::pair<Call*, std::uint64_t>> left;
  // Newest first, or each that is cancelled would only make way for the next.
  for (Call* call : calls | std::views::reverse) {
    if (!call->done()) queue_.cancel(*call);
    if (!call->done()) left.emplace_back(call, 0);
  }
  // Calls that are ahead of one at its worker are not ours to end: it is recalled from behind them.
  while (!left.empty()) {
    for (auto& [call, number] : left) number = call->oldest_as;
    const Time grace_ends = Clock::now() + kCancelGrace;
    std::erase_if(left, [&](const auto& entry) { return wait(*entry.first, grace_ends); });
    for (const auto& [call, number] : left) {
      const Seat* seat = call->seat.load(std::memory_order_acquire);
      if (number == 0 || seat == nullptr) continue;
      const std::uint64_t tenant = seat->tenant;
      if (call->done() || call->oldest_as != number) continue;
      petitions_.stop(tenant,
                      {{ErrorCode::cancelled, "its worker was stopped to cancel a call"}, number});
    }
  }
}

void Dispatcher::attend(Attendant::Round& round) {
  const bool is_urgent = sleepers_ > 0;
  if (is_urgent) round.has_sleeper = true;
  for (Seat& seat : seats()) {
    // A caller that keeps coming back serves it better than we would.
    if (seat.visited.exchange(false, std::memory_order_relaxed) && !is_urgent) {
      round.has_passed_over = true;
      continue;
    }
    if (!seat.take(State::busy) && (queue_.empty() || !seat.take())) continue;
    Seat* held = &seat;
    use(held, [&](Seat& own) {
      attend_to(own, round);
      return false;
    });
    if (held != nullptr) {
      seat.state.store(seat.channel->idle() ? seat.rest() : State::busy, std::memory_order_release);
    }
  }
}

void Dispatcher::attend_to(Seat& seat, Attendant::Round& round) {
  if (serve(seat)) round.progressed = true;
  if (seat.channel->idle()) return;
  const int fd = seat.channel->arm();
  if (fd >= 0) round.fds.push_back({fd, POLLIN, 0});
  // What came just before the channel was armed will not ring, so it takes another round.
  const bool missed = serve(seat);
  if (missed) round.progressed = true;
  if (recall_if_stuck(seat) || missed || fd < 0) round.must_poll = true;
}

// Workers coming and going.

std::size_t Dispatcher::seat(transport::AnyLink link, std::shared_ptr<transport::Arena> arena,
                             std::string node, std::uint64_t tenant) {
  const std::size_t index = vacated_.empty() ? used_.load() : vacated_.back();
  Seat& seat = seats_.at(index);
  seat.channel =
      Channel::over(std::move(link), {std::move(node), std::move(arena), catalog_,
                                      [this](Call& call) { requeue(call); }, is_shared_});
  ++seated_;
  seat.tenant = tenant;
  seat.wanted_back = false;
  seat.state = State::idle;
  if (vacated_.empty()) {
    ++used_;
  } else {
    vacated_.pop_back();
  }
  if (!queue_.empty()) attendant_->summon();
  return index;
}

void Dispatcher::confirm_recall(std::size_t index, CallRange range) {
  seats_[index].channel->flights().confirm_recall(range);
}

void Dispatcher::retire(std::size_t index, const Verdict& verdict) {
  Seat& seat = seats_[index];
  seat.wanted_back = true;
  seat.channel->interrupt();
  while (!seat.take() && !seat.take(State::broken)) std::this_thread::sleep_for(50us);

  const auto orphans = seat.channel->close(verdict.is_fenced);
  --seated_;
  const std::string node = seat.channel->node();
  seat.channel.reset();
  seat.state = State::empty;
  vacated_.push_back(index);

  const bool is_blameless = verdict.code == ErrorCode::reclaimed || verdict.is_excused;
  for (const auto& [call, number] : orphans | std::views::reverse) {
    const bool may_have_started = !verdict.calls_started || number <= *verdict.calls_started;
    const std::string who = fmt::format("{} on {}", catalog_.name_of(*call), node);
    if (may_have_started && call->cancelled) {
      call->fail(make_error(ErrorCode::cancelled, "{} was cancelled", who));
    } else if (call->is_of_group()) {
      call->fail(make_error(verdict.code, "{} failed: {}", who, verdict.cause));
    } else if (!may_have_started) {
      requeue(*call);
    } else if (number <= verdict.last_unrepeatable && call->policy.may_repeat()) {
      call->fail(
          make_error(verdict.code,
                     "{} failed, and cannot run again, since it may have written over leased "
                     "memory that it had read. Write results to another part of it: {}",
                     who, verdict.cause));
    } else if ((is_blameless && call->policy.may_repeat()) ||
               call->failed_tries++ < call->policy.retries) {
      call->restore_loans();
      requeue(*call);
    } else {
      const std::string tries =
          call->failed_tries > 1 ? fmt::format(" (try {0} of {0})", call->failed_tries) : "";
      call->fail(make_error(verdict.code, "{} failed{}: {}", who, tries, verdict.cause));
    }
  }
  attendant_->summon();
}

}  // namespace fallow::runtime
