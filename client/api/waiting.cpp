// Waiting for many calls at once.
#include <deque>
#include <unordered_map>

#include "client/api/async_call.hpp"

namespace fallow::detail {
namespace {

/// Enough that a worker with a full pipeline of short calls finds more waiting.
constexpr std::size_t kCallsPerWorker = 2 * transport::kMostSlots;
/// How far a map runs ahead of a call that is slow, when its results must come in order.
constexpr std::size_t kMostAhead = 65536;
/// The inputs and replies that it holds, beyond one call for each worker.
constexpr Bytes kMostHeld = 128 * kMiB;
/// A map that has nothing else to wake it looks this often for new workers.
constexpr Duration kLookForRoom = 50ms;

bool await_tray(runtime::Dispatcher& dispatcher, runtime::Tray& tray, Time deadline) {
  return runtime::Dispatcher::await(
      std::array{&dispatcher}, [&] { return tray.is_filled(); },
      [&](Duration most) { tray.park(most); }, deadline);
}

/// Throws if the call's failure is the lease's, which every later call would share.
void check_lease_survives(const Job& job) {
  if (!job.error) return;
  try {
    std::rethrow_exception(job.error);
  } catch (const Error& error) {
    if (job.was_refused || error.code() == ErrorCode::lease_ended) throw;
  }
}

}  // namespace

std::optional<std::size_t> Core::wait_any(std::span<Job* const> jobs, Duration limit) {
  std::vector<runtime::Call*> calls;
  std::vector<runtime::Dispatcher*> dispatchers;
  for (Job* job : jobs) {
    if (job == nullptr) continue;
    calls.push_back(job);
    runtime::Dispatcher* dispatcher = &dispatcher_of(job->lease);
    if (std::ranges::count(dispatchers, dispatcher) == 0) dispatchers.push_back(dispatcher);
  }
  if (calls.empty()) fail(ErrorCode::invalid_argument, "there is no call to wait for");
  auto ended = jobs.end();
  const auto is_over = [&] {
    ended =
        std::ranges::find_if(jobs, [](const Job* job) { return job != nullptr && job->done(); });
    return ended != jobs.end();
  };
  const auto park = [&](Duration most) { runtime::Call::park_for_any(calls, most); };
  if (!runtime::Dispatcher::await(dispatchers, is_over, park, deadline_after(limit))) return {};
  return ended - jobs.begin();
}

struct Watch::State {
  std::shared_ptr<LeaseState> lease;
  std::shared_ptr<runtime::Tray> tray = std::make_shared<runtime::Tray>();
};

Watch::Watch(const Lease& lease) : state_(std::make_shared<State>(State{Core::state(lease)})) {}

void Watch::add(const Underway& call, std::uint64_t tag) const {
  Core::job(call)->report_to(state_->tray, tag);
}

void Watch::ring(std::uint64_t tag) const { state_->tray->put(tag); }

std::vector<std::uint64_t> Watch::collect(Duration limit) const {
  await_tray(dispatcher_of(state_->lease), *state_->tray, deadline_after(limit));
  std::vector<std::uint64_t> tags;
  state_->tray->take(tags);
  return tags;
}

class Window::State : Pinned {
 public:
  State(std::shared_ptr<LeaseState> lease, bool in_order)
      : lease_(std::move(lease)), dispatcher_(dispatcher_of(lease_)), in_order_(in_order) {}

  ~State() {
    if (lease_->is_inherited()) return;
    std::map<std::size_t, runtime::Call*> oldest_first;
    for (const auto& [index, held] : held_) oldest_first[index] = held.job.get();
    std::vector<runtime::Call*> calls;
    for (const auto& [index, call] : oldest_first) calls.push_back(call);
    dispatcher_.cancel(calls);
  }

  [[nodiscard]] bool empty() const { return held_.empty(); }

  [[nodiscard]] bool has_room() const {
    const std::size_t workers = std::max<std::size_t>(dispatcher_.seated(), 1);
    // Until a reply has come, there is no telling how large they are.
    const std::size_t most = workers * (added_ == out_ ? 2 : kCallsPerWorker);
    // Results that the caller could take count as calls, so a slow caller is not run ahead of.
    const bool is_held_up = in_order_ && !held_.empty() && !held_.at(handed_).has_landed;
    if ((is_held_up ? out_ : held_.size()) >= most) return false;
    return held_.size() <= workers ||
           (held_.size() < kMostAhead + most && bytes_ + out_ * usual_reply_ < kMostHeld);
  }

  void add(std::unique_ptr<Job> job) {
    Job& added = *held_.emplace(added_, Held{std::move(job)}).first->second.job;
    bytes_ += added.input.size();
    ++out_;
    added.report_to(tray_, added_++);
    // Last, since it may throw, and only a job that is held gets cancelled.
    if (!renewal_) renewal_ = lease_->keep_renewed();
  }

  Landed next(Duration limit) {
    if (!count_landings() && !has_next()) {
      await_tray(dispatcher_, *tray_, Clock::now() + std::min(limit, kLookForRoom));
      count_landings();
    }
    if (!has_next()) return {};
    const std::size_t index = in_order_ ? handed_ : landed_.front();
    check_lease_survives(*held_.at(index).job);
    std::unique_ptr<Job> job = std::move(held_.extract(index).mapped().job);
    if (!in_order_) landed_.pop_front();
    ++handed_;
    bytes_ -= job->input.size() + job->written;
    if (held_.empty()) renewal_.reset();
    return {job.release(), index};
  }

 private:
  struct Held {
    std::unique_ptr<Job> job;
    bool has_landed = false;
  };

  [[nodiscard]] bool has_next() const {
    return in_order_ ? !held_.empty() && held_.at(handed_).has_landed : !landed_.empty();
  }

  bool count_landings() {
    tray_->take(tags_);
    for (const std::uint64_t index : tags_) {
      Held& held = held_.at(index);
      held.has_landed = true;
      if (!in_order_) landed_.push_back(index);
      bytes_ += held.job->written;
      usual_reply_ = std::max(held.job->written, usual_reply_ - usual_reply_ / 8);
      --out_;
    }
    return !tags_.empty();
  }

  std::shared_ptr<LeaseState> lease_;
  runtime::Dispatcher& dispatcher_;
  bool in_order_;
  std::shared_ptr<void> renewal_;
  std::shared_ptr<runtime::Tray> tray_ = std::make_shared<runtime::Tray>();
  std::vector<std::uint64_t> tags_;
  std::unordered_map<std::size_t, Held> held_;
  std::deque<std::size_t> landed_;  ///< In the order of their ends, if that is wanted.
  std::size_t added_ = 0;
  std::size_t handed_ = 0;
  std::size_t out_ = 0;  ///< Those that have not landed.
  Bytes bytes_ = 0;
  std::size_t usual_reply_ = 0;
};

Window::Window(const Function& function, bool in_order)
    : state_(std::make_unique<State>(Core::state(function), in_order)) {}
Window::Window(Window&& other) noexcept = default;
Window::~Window() = default;

bool Window::has_room() const { return state_->has_room(); }
bool Window::empty() const { return state_->empty(); }
void Window::add(Job* job) { state_->add(std::unique_ptr<Job>(job)); }
Window::Landed Window::next(Duration limit) { return state_->next(limit); }

}  // namespace fallow::detail
