#include "common/worker/peer_services.hpp"

#include "common/memory/memory_accessor.hpp"
#include "common/memory/read_set.hpp"
#include "common/worker/group/rank.hpp"

namespace fallow::worker {

class PeerServices::State final : public memory::ClientSignaling {
 public:
  State(std::optional<transport::SignalingEndpoint> endpoint, Duration hot_for)
      : hot_for_(hot_for) {
    if (endpoint) signaling_.emplace(std::move(*endpoint));
  }

  int perform(fallow_order& order) {
    if (order.what == FALLOW_DETAIL_PLACE) {
      order.peer = position_.rank;
      order.tag = position_.size;
      return 0;
    }
    const std::lock_guard lock(mutex_);
    if (order.what == FALLOW_DETAIL_WHY) {
      order.in = last_failure_ ? last_failure_->what() : "";
      order.tag = static_cast<int>(last_failure_ ? last_failure_->code() : ErrorCode::system);
      return 0;
    }
    if (is_busy_) {
      last_failure_ =
          Error(ErrorCode::invalid_argument, "an operator cannot make operations itself");
      return FALLOW_BAD_ARGUMENT;
    }
    is_busy_ = true;
    const int result = order.what >= FALLOW_DETAIL_ATTACHED ? use_memory(order) : use_group(order);
    is_busy_ = false;
    return result;
  }

  void begin_call(const wire::GroupPosition& position) {
    const std::lock_guard lock(mutex_);
    wire::require(signaling_ && position.epoch != 0 && position.rank < position.size,
                  "a group that cannot be");
    position_ = position;
    if (std::exchange(epoch_, position.epoch) == position.epoch && member_) return;
    member_.reset();
    if (!connector_) connector_.emplace(*signaling_);
    member_.emplace(
        group::MessageEngine::Setting{position, &*signaling_, [this] { hear(); }, hot_for_},
        &*connector_);
    for (const auto& signal : std::exchange(early_, {}))
      std::visit([this](const auto& it) { this->on(it); }, signal);
  }

  Ending end_call(int status) {
    const std::lock_guard lock(mutex_);
    std::optional<group::Rank>& rank = current_rank();
    const bool goes_on = status == 0 && !has_quit_;
    if (goes_on && rank) guarded([&] { rank->finish(); });
    if (!goes_on || position_.epoch == 0) rank.reset();
    Ending ending{std::exchange(group_failure_, {}), std::exchange(has_quit_, false)};
    if (!ending.failure && status <= FALLOW_BAD_ARGUMENT) ending.failure = last_failure_;
    last_failure_.reset();
    has_used_memory_ = false;
    read_.clear();
    position_ = {};
    return ending;
  }

  [[nodiscard]] bool is_last_failure(const Error& thrown) const {
    return last_failure_ && thrown.code() == last_failure_->code();
  }
  [[nodiscard]] bool has_threads() const { return connector_ || accessor_ || is_diverted_; }

  Diversion divert() {
    const std::lock_guard lock(mutex_);
    wire::require(signaling_ && !std::exchange(is_diverted_, true),
                  "a task that has no place here");
    const transport::SignalingEndpoint& own = signaling_->endpoint();
    return {
        {PacketSocket(duplicate(own.socket.fd())), own.signals, own.address, own.ports, own.rdma},
        signaling_->divert()};
  }

  void count_calls_in(wire::WorkerPage& page) { page_ = &page; }

 private:
  std::optional<group::Rank>& current_rank() { return position_.epoch != 0 ? member_ : alone_; }

  /// The first failure stands for the rest of the call, and closes the links at once: a transfer
  /// must not outlive the operation that has failed.
  template <class Action>
  void guarded(const Action& action) {
    try {
      return action();
    } catch (const transport::LinkBroken& broken) {
      group_failure_ = Error(broken.code(), broken.what());
      current_rank().reset();
      await_abort();
    } catch (const std::exception& failure) {
      group_failure_ = as_error(failure);
    } catch (...) {
      group_failure_ = Error(ErrorCode::function_threw, "its operator threw");
    }
    current_rank().reset();
  }

  /// The other rank has most likely died. If this one then exited before the client had heard of
  /// that, it would be taken for the cause.
  void await_abort() {
    try {
      for (const Time deadline = Clock::now() + 1s;
           aborted_epoch_ != epoch_ && Clock::now() < deadline;)
        wait_for_signal(time_until(deadline));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure stands.
    }
  }

  int use_group(fallow_order& order) {
    std::optional<group::Rank>& rank = current_rank();
    if (order.what == FALLOW_DETAIL_QUIT) {
      has_quit_ = true;
      rank.reset();
      return 0;
    }
    if (!group_failure_)
      guarded([&] {
        if (has_quit_)
          fail(ErrorCode::group_mismatch, "it has dropped a request, and so left its group");
        if (!rank) rank.emplace(group::MessageEngine::Setting(), nullptr);
        rank->perform(order);
      });
    if (!group_failure_) [[likely]]
      return 0;
    last_failure_ = group_failure_;
    return is_of_arguments() ? FALLOW_BAD_ARGUMENT : FALLOW_GROUP_FAILED;
  }

  int use_memory(fallow_order& order) {
    try {
      memory::MemoryAccessor* accessor = find_memory();
      if (order.what == FALLOW_DETAIL_ATTACHED) {
        order.number = accessor != nullptr ? accessor->size() : 0;
      } else if (accessor == nullptr) {
        fail(ErrorCode::invalid_argument, "the lease has no memory. Lease some, and attach it");
      } else if (order.what == FALLOW_DETAIL_READ) {
        accessor->read(order.number, {static_cast<std::byte*>(order.out), order.count});
        read_.add(order.number, order.count);
      } else if (order.what == FALLOW_DETAIL_WRITE) {
        if (read_.overlaps(order.number, order.count))
          page_.load()->last_unrepeatable = page_.load()->calls & wire::WorkerPage::kCount;
        accessor->write(order.number, {static_cast<const std::byte*>(order.in), order.count});
      } else {
        last_failure_ = Error(ErrorCode::version_mismatch,
                              "the node's Fallow is too old for that operation. Upgrade it");
        return FALLOW_NODE_TOO_OLD;
      }
      return 0;
    } catch (const std::exception& failure) {
      last_failure_ = as_error(failure);
      if (!is_of_arguments()) memory_gone_ = last_failure_;
      return is_of_arguments() ? FALLOW_BAD_ARGUMENT : FALLOW_MEMORY_GONE;
    }
  }

  [[nodiscard]] bool is_of_arguments() const {
    return last_failure_->code() == ErrorCode::invalid_argument ||
           last_failure_->code() == ErrorCode::limit_exceeded;
  }

  /// Other memory may be attached at any time, so its loss is remembered only for the call.
  memory::MemoryAccessor* find_memory() {
    if (!signaling_) return nullptr;
    if (signaling_->has_pending()) hear();
    if (!std::exchange(has_used_memory_, true) && std::exchange(memory_gone_, {}))
      accessor_.reset();
    check();
    if (accessor_) return &*accessor_;
    layout_.reset();
    dial_.reset();
    for (send(wire::WantLayout()); !layout_;) wait_for_signal(1s);
    check();
    return layout_->size > 0 ? &accessor_.emplace(*layout_, *this, nullptr) : nullptr;
  }

  // As the memory's line.

  void send(const wire::WorkerSignal& signal) override { signaling_->send(signal); }

  std::optional<wire::Dial> take_dial(Duration most) override {
    if (!dial_) wait_for_signal(most);
    return std::exchange(dial_, {});
  }

  void check() override {
    if (signaling_->has_pending()) hear();
    if (memory_gone_) throw Error(*memory_gone_);
  }

  // Signaling.

  void wait_for_signal(Duration most) {
    std::vector<pollfd> fds;
    signaling_->wait(fds, most);
    hear();
  }

  void hear() {
    while (const auto signal = signaling_->take())
      std::visit([this](const auto& it) { this->on(it); }, *signal);
    if (signaling_->is_closed()) fail(ErrorCode::node_lost, "the worker's executor has gone");
    while (auto made = connector_ ? connector_->take() : std::nullopt)
      tell_member(std::move(*made));
  }

  /// This may be in an operation on memory, so what goes wrong waits for the group's next.
  template <class News>
  void tell_member(News&& news) {
    try {
      if (member_) member_->on(std::forward<News>(news));
    } catch (const std::exception& failure) {
      member_->on(wire::Abort{epoch_, as_error(failure).code(), failure.what()});
    }
  }

  /// A signal may overtake the call that it is about.
  template <class Signal>
  void tell_member(wire::Epoch epoch, const Signal& signal) {
    if (epoch > epoch_) early_.emplace_back(signal);
    if (epoch == epoch_) tell_member(signal);
  }

  // These come only once the signals are diverted.
  static void on(const wire::PeerLost& /*loss*/) {}
  static void on(const wire::Free& /*objects*/) {}
  static void on(const wire::ObjectAt& /*place*/) {}
  void on(const wire::Layout& layout) { layout_ = layout; }
  void on(const wire::Forget& order) {
    std::erase_if(early_, [&](const wire::ClientSignal& signal) {
      const auto* await = std::get_if<wire::Await>(&signal);
      return await != nullptr && await->match.link_id == order.link_id;
    });
    tell_member(order);
  }
  void on(const wire::Await& order) { tell_member(order.match.epoch, order); }
  void on(const wire::Dial& order) {
    if (order.match.epoch != wire::kOfMemory) return tell_member(order.match.epoch, order);
    dial_ = order;
  }
  void on(const wire::Abort& order) {
    if (order.epoch != wire::kOfMemory) {
      aborted_epoch_ = order.epoch;
      return tell_member(order.epoch, order);
    }
    if (!memory_gone_) memory_gone_ = Error(order.code, order.message);
  }

  Duration hot_for_;
  std::recursive_mutex mutex_;
  bool is_busy_ = false;
  bool is_diverted_ = false;
  std::optional<transport::SignalingChannel> signaling_;
  std::optional<transport::PeerConnector> connector_;

  wire::GroupPosition position_;  ///< Of the running call.
  bool has_quit_ = false;
  std::optional<Error> group_failure_;
  std::optional<Error> last_failure_;

  wire::Epoch epoch_ = 0;
  wire::Epoch aborted_epoch_ = 0;
  std::optional<group::Rank> member_;
  std::optional<group::Rank> alone_;
  std::vector<wire::ClientSignal> early_;

  std::optional<wire::Layout> layout_;
  std::optional<wire::Dial> dial_;
  std::optional<Error> memory_gone_;
  bool has_used_memory_ = false;  ///< In this call.
  memory::ReadSet read_;
  std::atomic<wire::WorkerPage*> page_{nullptr};
  std::optional<memory::MemoryAccessor> accessor_;
};

PeerServices::PeerServices(std::optional<transport::SignalingEndpoint> endpoint, Duration hot_for)
    : state_(std::make_unique<State>(std::move(endpoint), hot_for)) {}

PeerServices::~PeerServices() = default;

int PeerServices::perform(fallow_order& order) noexcept {
  // A forked child has the links' memory, and none of their threads or queues.
  if (fork_guard_.is_inherited() && order.what != FALLOW_DETAIL_PLACE) [[unlikely]]
    return FALLOW_BAD_ARGUMENT;
  return state_->perform(order);
}

void PeerServices::begin_call(const wire::GroupPosition& position) { state_->begin_call(position); }

PeerServices::Ending PeerServices::end_call(int status) { return state_->end_call(status); }

bool PeerServices::is_thrown_on() const {
  try {
    throw;
  } catch (const Error& thrown) {
    return state_->is_last_failure(thrown);
  } catch (...) {
    return false;
  }
}

void PeerServices::count_calls_in(wire::WorkerPage& page) { state_->count_calls_in(page); }

PeerServices::Diversion PeerServices::divert() { return state_->divert(); }

bool PeerServices::has_threads() const { return state_->has_threads(); }

}  // namespace fallow::worker
