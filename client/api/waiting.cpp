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

/// Throws if the call's failure is the lease's, which every later call would share.
void check_lease_survives(const AsyncCall& async_call) {
  if (!async_call.error) return;
  try {
    std::rethrow_exception(async_call.error);
  } catch (const Error& error) {
    if (async_call.was_refused || error.code() == ErrorCode::lease_ended) throw;
  }
}

}  // namespace

std::optional<std::size_t> CallAccess::wait_any(std::span<AsyncCall* const> async_calls,
                                                Duration limit) {
  std::vector<client::Completion*> completions;
  std::vector<client::Dispatcher*> dispatchers;
  for (AsyncCall* async_call : async_calls) {
    if (async_call == nullptr) continue;
    completions.push_back(&async_call->completion);
    client::Dispatcher* dispatcher = &dispatcher_of(async_call->lease);
    if (std::ranges::count(dispatchers, dispatcher) == 0) dispatchers.push_back(dispatcher);
  }
  if (completions.empty()) fail(ErrorCode::invalid_argument, "there is no call to wait for");
  auto ended = async_calls.end();
  const auto is_over = [&] {
    ended = std::ranges::find_if(async_calls, [](const AsyncCall* async_call) {
      return async_call != nullptr && async_call->done();
    });
    return ended != async_calls.end();
  };
  const auto park = [&](Duration most) { client::Completion::park_for_any(completions, most); };
  if (!client::Dispatcher::await(dispatchers, is_over, park, deadline_after(limit))) return {};
  return ended - async_calls.begin();
}

struct CompletionWatch::State {
  std::shared_ptr<LeaseHandle> lease;
  std::shared_ptr<client::CompletionQueue> completions =
      std::make_shared<client::CompletionQueue>();
};

CompletionWatch::CompletionWatch(const Lease& lease)
    : state_(std::make_shared<State>(State{LeaseAccess::state(lease)})) {}

void CompletionWatch::add(const CallHandle& call, std::uint64_t tag) const {
  CallAccess::async_call(call)->completion.subscribe(state_->completions, tag);
}

void CompletionWatch::ring(std::uint64_t tag) const { state_->completions->put(tag); }

std::vector<std::uint64_t> CompletionWatch::collect(Duration limit) const {
  dispatcher_of(state_->lease).await(*state_->completions, deadline_after(limit));
  std::vector<std::uint64_t> tags;
  state_->completions->take(tags);
  return tags;
}

class MapWindow::State : NonMovable {
 public:
  State(std::shared_ptr<LeaseHandle> lease, bool in_order)
      : lease_(std::move(lease)), dispatcher_(dispatcher_of(lease_)), in_order_(in_order) {}

  ~State() {
    if (lease_->is_inherited()) return;
    std::map<std::size_t, client::Call*> oldest_first;
    for (const auto& [index, held] : held_) oldest_first[index] = held.async_call.get();
    std::vector<client::Call*> calls;
    for (const auto& [index, call] : oldest_first) calls.push_back(call);
    dispatcher_.cancel(calls);
  }

  [[nodiscard]] bool empty() const { return held_.empty(); }

  [[nodiscard]] bool has_room() const {
    const std::size_t workers = std::max<std::size_t>(dispatcher_.worker_count(), 1);
    // Until a reply has come, there is no telling how large they are.
    const std::size_t most = workers * (added_ == out_ ? 2 : kCallsPerWorker);
    // Results that the caller could take count as calls, so a slow caller is not run ahead of.
    const bool is_held_up = in_order_ && !held_.empty() && !held_.at(handed_).has_completed;
    if ((is_held_up ? out_ : held_.size()) >= most) return false;
    return held_.size() <= workers ||
           (held_.size() < kMostAhead + most && bytes_ + out_ * usual_reply_ < kMostHeld);
  }

  std::size_t count_ended() {
    count_completions();
    return held_.size() - out_;
  }

  void add(std::unique_ptr<AsyncCall> async_call) {
    AsyncCall& added = *held_.emplace(added_, Held{std::move(async_call)}).first->second.async_call;
    bytes_ += added.input.size();
    ++out_;
    added.completion.subscribe(completions_, added_++);
    // Last, since it may throw, and only a call that is held gets cancelled.
    if (!renewal_) renewal_ = lease_->keep_renewed();
  }

  Completed next(Duration limit) {
    if (!count_completions() && !has_next()) {
      dispatcher_.await(*completions_, Clock::now() + std::min(limit, kLookForRoom));
      count_completions();
    }
    if (!has_next()) return {};
    const std::size_t index = in_order_ ? handed_ : completed_.front();
    check_lease_survives(*held_.at(index).async_call);
    std::unique_ptr<AsyncCall> async_call = std::move(held_.extract(index).mapped().async_call);
    if (!in_order_) completed_.pop_front();
    ++handed_;
    bytes_ -= async_call->input.size() + async_call->written;
    if (held_.empty()) renewal_.reset();
    return {async_call.release(), index};
  }

 private:
  struct Held {
    std::unique_ptr<AsyncCall> async_call;
    bool has_completed = false;
  };

  [[nodiscard]] bool has_next() const {
    return in_order_ ? !held_.empty() && held_.at(handed_).has_completed : !completed_.empty();
  }

  bool count_completions() {
    completions_->take(tags_);
    for (const std::uint64_t index : tags_) {
      Held& held = held_.at(index);
      held.has_completed = true;
      if (!in_order_) completed_.push_back(index);
      bytes_ += held.async_call->written;
      usual_reply_ = std::max(held.async_call->written, usual_reply_ - usual_reply_ / 8);
      --out_;
    }
    return !tags_.empty();
  }

  std::shared_ptr<LeaseHandle> lease_;
  client::Dispatcher& dispatcher_;
  bool in_order_;
  std::shared_ptr<void> renewal_;
  std::shared_ptr<client::CompletionQueue> completions_ =
      std::make_shared<client::CompletionQueue>();
  std::vector<std::uint64_t> tags_;
  std::unordered_map<std::size_t, Held> held_;
  std::deque<std::size_t> completed_;  ///< In the order of their ends, if that is wanted.
  std::size_t added_ = 0;
  std::size_t handed_ = 0;
  std::size_t out_ = 0;  ///< Those that have not completed.
  Bytes bytes_ = 0;
  std::size_t usual_reply_ = 0;
};

MapWindow::MapWindow(const Function& function, bool in_order)
    : state_(std::make_unique<State>(LeaseAccess::state(function), in_order)) {}
MapWindow::MapWindow(MapWindow&& other) noexcept = default;
MapWindow::~MapWindow() = default;

bool MapWindow::has_room() const { return state_->has_room(); }
bool MapWindow::empty() const { return state_->empty(); }
std::size_t MapWindow::count_ended() { return state_->count_ended(); }
void MapWindow::add(AsyncCall* async_call) { state_->add(std::unique_ptr<AsyncCall>(async_call)); }
MapWindow::Completed MapWindow::next(Duration limit) { return state_->next(limit); }

}  // namespace fallow::detail
