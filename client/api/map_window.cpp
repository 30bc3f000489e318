#include <map>
#include <unordered_map>

#include "client/api/async_call.hpp"

namespace fallow::detail {
namespace {

/// Enough that a worker with a full pipeline of short calls finds more waiting.
constexpr std::size_t kCallsPerWorker = 2 * transport::kMostSlots;
/// The same for batches of at least kFullBatch items.
constexpr std::size_t kBatchesPerWorker = 8;
constexpr std::size_t kFullBatch = 16;
/// How far a map runs ahead of a call that is slow, when its results must come in order.
constexpr std::size_t kMostAhead = 65536;
/// The inputs and replies that it holds, beyond one call for each worker.
constexpr Bytes kMostHeld = 128 * kMiB;
/// A map that has nothing else to wake it looks this often for new workers.
constexpr Duration kLookForRoom = 50ms;
/// How long an input waits for later ones to fill its batch.
constexpr Duration kLongestFill = 200us;
constexpr std::size_t kLargestItem = 1024;

static_assert(wire::kLargestBatchResult <= kSmallBytes);

/// Throws if the call's failure is the lease's, which every later call would share.
void check_lease_survives(const AsyncCall& async_call) {
  if (!async_call.error) return;
  try {
    std::rethrow_exception(async_call.error);
  } catch (const Error& error) {
    if (async_call.was_refused || error.code() == ErrorCode::lease_ended) throw;
  }
}

bool fits_a_batch(const CallInput& call_input, std::size_t prefix) {
  return call_input.bytes.size() - prefix <= kLargestItem &&
         prefix <= wire::kBatchBytes - 3 * kLargestItem / 2 &&
         std::ranges::all_of(call_input.borrowed_spans, [&](const BorrowedSpan& borrowed) {
           return !borrowed.is_writable && borrowed.remote_span_at < prefix;
         });
}

struct Held {
  std::unique_ptr<AsyncCall> async_call;
  std::size_t index = 0;  ///< A batch's may grow until it has ended.
  Bytes bytes = 0;
};

/// A map's calls that have not ended. Any thread may add one, since batches split as they run.
class CallsOut : NonMovable {
 public:
  explicit CallsOut(std::shared_ptr<LeaseHandle> lease) : lease_(std::move(lease)) {}

  ~CallsOut() {
    if (lease_->is_inherited()) return;
    for (auto calls = unfinished(); !calls.empty(); calls = unfinished())
      lease_->dispatcher().cancel(calls);
  }

  [[nodiscard]] std::size_t size() const { return size_.load(std::memory_order_relaxed); }
  client::CompletionQueue& completions() { return *completions_; }

  AsyncCall& add(Held held) {
    AsyncCall& added = *held.async_call;
    const auto tag = reinterpret_cast<std::uintptr_t>(&added);
    const std::lock_guard lock(mutex_);
    if (is_withdrawn_) added.cancelled = true;  // It is the rest of a batch that a worker had.
    held_.emplace(tag, std::move(held));
    size_.store(held_.size(), std::memory_order_relaxed);
    added.completion.subscribe(completions_, tag);
    return added;
  }

  Held remove(std::uint64_t tag) {
    const std::lock_guard lock(mutex_);
    size_.store(held_.size() - 1, std::memory_order_relaxed);
    return std::move(held_.extract(tag).mapped());
  }

  [[nodiscard]] bool has_unfinished() const {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(held_,
                               [](const auto& entry) { return !entry.second.async_call->done(); });
  }

  void withdraw() {
    const std::lock_guard lock(mutex_);
    is_withdrawn_ = true;
    for (const auto& [tag, held] : held_) lease_->dispatcher().withdraw(*held.async_call);
  }

 private:
  /// Oldest first.
  [[nodiscard]] std::vector<client::Call*> unfinished() const {
    const std::lock_guard lock(mutex_);
    std::multimap<std::size_t, client::Call*> sorted;
    for (const auto& [tag, held] : held_) {
      if (!held.async_call->done()) sorted.emplace(held.index, held.async_call.get());
    }
    std::vector<client::Call*> calls;
    for (const auto& [index, call] : sorted) calls.push_back(call);
    return calls;
  }

  std::shared_ptr<LeaseHandle> lease_;
  std::shared_ptr<client::CompletionQueue> completions_ =
      std::make_shared<client::CompletionQueue>();
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Held> held_;
  std::atomic<std::size_t> size_{0};
  bool is_withdrawn_ = false;
};

}  // namespace

class MapWindow::State : NonMovable {
 public:
  State(const Function& function, bool in_order, bool is_eager)
      : function_(function),
        lease_(LeaseAccess::state(function)),
        dispatcher_(dispatcher_of(lease_)),
        number_(LeaseAccess::number(function)),
        options_(LeaseAccess::options(function)),
        in_order_(in_order),
        is_eager_(is_eager),
        out_(lease_) {}

  CallsOut& out() { return out_; }
  [[nodiscard]] bool empty() const { return added_ == handed_; }

  [[nodiscard]] bool has_room() const {
    const std::size_t workers = std::max<std::size_t>(dispatcher_.worker_count(), 1);
    const std::size_t each = last_batch_ >= kFullBatch ? kBatchesPerWorker : kCallsPerWorker;
    // Until a reply has come, there is no telling how large they are.
    const std::size_t most = workers * (has_reply_ ? each : 2);
    const std::size_t out = out_.size();
    const std::size_t held = out + ended_.size();
    // Results that the caller could take count as calls, so a slow caller is not run ahead of.
    if ((in_order_ && !has_next() ? out : held) >= most) return false;
    return held <= workers ||
           (added_ - handed_ < kMostAhead + most && bytes_ + out * usual_reply_ < kMostHeld);
  }

  std::size_t count_ended() {
    count_completions();
    return ended_.size();
  }

  void add(std::unique_ptr<AsyncCall> async_call) {
    flush();
    last_batch_ = 1;
    const Bytes bytes = async_call->input.size();
    hold({std::move(async_call), added_++, bytes});
  }

  bool add(CallInput& call_input, std::size_t prefix) {
    const ByteView start = call_input.bytes.first(prefix);
    const ByteView item = call_input.bytes.subspan(prefix);
    const bool is_plain = prefix == 0 && !has_prefix_ && call_input.borrowed_spans.empty();
    if (!open_ || !(is_plain || open_->has_prefix(start, call_input.borrowed_spans)) ||
        !open_->add(item)) [[unlikely]]
      return add_to_no_batch(call_input, prefix);
    ++added_;
    const std::size_t count = open_->count();
    if (count < room_in_batch_ && open_->has_room_for(item.size()) &&
        !(wire::looks_at_clock_after(count) && Clock::now() - opened_ > kLongestFill))
      return true;
    flush();
    return has_room();
  }

  void flush() {
    if (!open_) return;
    dispatcher_of(lease_);
    last_batch_ = open_->count();
    const std::size_t first = open_->first();
    auto async_call = std::make_unique<AsyncCall>(lease_, number_, std::move(open_), options_);
    dispatcher_.submit(hold({std::move(async_call), first, wire::kBatchBytes}));
  }

  Completed next(Duration limit) {
    flush();
    if (left_ == 0 && !take_ended(limit)) return {};
    count_handed();
    const client::Batch* batch = current_->batch;
    if (batch == nullptr || (batch->count() == 1 && batch->results().empty()))
      return {current_.release(), index_};
    auto item = std::make_unique<AsyncCall>(lease_, number_, nullptr, options_);
    item->is_result = true;
    item->error = current_->error;
    item->succeed(0);
    if (!results_.is_at_end()) copy_result(*item);
    return {item.release(), index_};
  }

  std::optional<ByteView> next_reply() {
    if (results_.is_at_end()) return {};
    count_handed();
    return results_.next();
  }

  bool next_into(AsyncCall* async_call) {
    if (async_call == nullptr || !async_call->is_result || async_call->error ||
        results_.is_at_end())
      return false;
    count_handed();
    copy_result(*async_call);
    return true;
  }

 private:
  [[gnu::noinline]] bool add_to_no_batch(CallInput& call_input, std::size_t prefix) {
    flush();
    const client::FunctionTable& functions = dispatcher_.function_table();
    // Those that are added before any is timed are cut to size as they are sent.
    const bool is_untimed = functions.cost(number_) == client::FunctionTable::kUnknown;
    room_in_batch_ = is_eager_ && is_untimed ? SIZE_MAX : functions.batch_size(number_);
    // A timeout is each item's, and a worker cannot time them.
    const bool may_batch = room_in_batch_ > 1 && options_.timeout == 0s &&
                           usual_reply_ <= wire::kLargestBatchResult &&
                           fits_a_batch(call_input, prefix);
    // Inputs that come slowly go at once.
    const Time now = may_batch ? Clock::now() : Time();
    const bool is_brisk = now - std::exchange(opened_, now) < kLongestFill || last_batch_ > 2;
    if (!may_batch || !is_brisk) {
      add(std::unique_ptr<AsyncCall>(CallAccess::start(function_, call_input)));
      return has_room();
    }
    open_ = std::make_unique<client::Batch>(spawn_, added_++, call_input.bytes.first(prefix),
                                            call_input.borrowed_spans);
    open_->add(call_input.bytes.subspan(prefix));
    has_prefix_ = prefix > 0;
    lease_->mark_used();
    return has_room();
  }

  AsyncCall& hold(Held held) {
    bytes_ += held.bytes;
    if (!renewal_) renewal_ = lease_->keep_renewed();
    return out_.add(std::move(held));
  }

  [[nodiscard]] bool has_next() const {
    return left_ > 0 || (!ended_.empty() && (!in_order_ || ended_.begin()->first == handed_));
  }

  bool count_completions() {
    out_.completions().take(tags_);
    for (const std::uint64_t tag : tags_) {
      Held held = out_.remove(tag);
      const AsyncCall& call = *held.async_call;
      if (call.batch != nullptr) held.index = call.batch->first();
      held.bytes += call.written;
      bytes_ += call.written;
      usual_reply_ = std::max(call.written, usual_reply_ - usual_reply_ / 8);
      has_reply_ = true;
      const std::size_t key = in_order_ ? held.index : arrivals_++;
      ended_.emplace_hint(ended_.end(), key, std::move(held));
    }
    return !tags_.empty();
  }

  /// Makes the next call that has ended the current one.
  bool take_ended(Duration limit) {
    if (!count_completions() && !has_next()) {
      dispatcher_.await(out_.completions(), Clock::now() + std::min(limit, kLookForRoom));
      count_completions();
    }
    if (!has_next()) return false;
    check_lease_survives(*ended_.begin()->second.async_call);
    Held held = std::move(ended_.extract(ended_.begin()).mapped());
    bytes_ -= held.bytes;
    current_ = std::move(held.async_call);
    const client::Batch* batch = current_->batch;
    left_ = batch == nullptr ? 1 : batch->count();
    results_ = wire::RecordReader(batch == nullptr ? ByteView() : batch->results());
    index_ = held.index - 1;
    return true;
  }

  void count_handed() {
    ++index_;
    --left_;
    if (++handed_ == added_) renewal_.reset();
  }

  void copy_result(AsyncCall& into) {
    const ByteView result = results_.next();
    if (!wire::copy_tiny(into.output.data(), result.data(), result.size()))
      copy_bytes(result, into.output.data());
    into.written = result.size();
    into.is_taken = false;
  }

  Function function_;
  std::shared_ptr<LeaseHandle> lease_;
  client::Dispatcher& dispatcher_;
  std::uint16_t number_;
  CallOptions options_;
  bool in_order_;
  bool is_eager_;
  std::shared_ptr<void> renewal_;
  std::size_t added_ = 0;
  std::size_t handed_ = 0;
  Bytes bytes_ = 0;
  std::size_t usual_reply_ = 0;
  bool has_reply_ = false;

  // The batch that is being filled.
  std::unique_ptr<client::Batch> open_;
  bool has_prefix_ = false;
  std::size_t room_in_batch_ = 1;
  Time opened_;
  std::size_t last_batch_ = 1;  ///< How many items the last call had.

  // The calls that have ended, by index or as they came; and the one that is being handed over.
  std::vector<std::uint64_t> tags_;
  std::map<std::size_t, Held> ended_;
  std::size_t arrivals_ = 0;
  std::unique_ptr<AsyncCall> current_;
  wire::RecordReader results_;
  std::size_t index_ = 0;  ///< Of the last that was handed over.
  std::size_t left_ = 0;

  const client::Batch::Spawn spawn_ = [this](std::unique_ptr<client::Batch> part) -> client::Call& {
    const std::size_t first = part->first();
    return out_.add(
        {std::make_unique<AsyncCall>(lease_, number_, std::move(part), options_), first});
  };
  CallsOut out_;  ///< Last, since its calls may split until they have ended.
};

MapWindow::MapWindow(const Function& function, bool in_order, bool is_eager)
    : state_(std::make_unique<State>(function, in_order, is_eager)) {}
MapWindow::MapWindow(MapWindow&& other) noexcept = default;
MapWindow::~MapWindow() = default;

bool MapWindow::has_room() const { return state_->has_room(); }
bool MapWindow::empty() const { return state_->empty(); }
std::size_t MapWindow::count_ended() { return state_->count_ended(); }
void MapWindow::add(AsyncCall* async_call) { state_->add(std::unique_ptr<AsyncCall>(async_call)); }
bool MapWindow::add(CallInput& call_input, std::size_t prefix) {
  return state_->add(call_input, prefix);
}
void MapWindow::flush() { state_->flush(); }
MapWindow::Completed MapWindow::next(Duration limit) { return state_->next(limit); }
std::optional<ByteView> MapWindow::next_reply() { return state_->next_reply(); }
bool MapWindow::next_into(const CallHandle& call) {
  return state_->next_into(CallAccess::async_call(call));
}
bool MapWindow::has_calls_out() const { return state_->out().has_unfinished(); }
void MapWindow::withdraw() { state_->out().withdraw(); }

}  // namespace fallow::detail
