// A worker's side of a graph: it runs tasks, keeps their results, and suspends those that wait.
#include "client/task/task_host.hpp"

#include <sys/mman.h>

#include <mutex>

#include "client/code/own_program.hpp"
#include "client/object/object_service.hpp"
#include "client/task/frame.hpp"
#include "common/worker/checkpointer.hpp"
#include "common/worker/code.hpp"

namespace fallow::client {
namespace {

using detail::TaskCall;
using detail::Value;
using message::CallHead;
using message::InputHead;
using message::ReplyHead;
using message::Request;
using Body = void (*)(TaskCall&, fallow_call*);

class RunningTask;

struct ActorData {
  std::shared_ptr<void> object;
  worker::Checkpointer::Schedule schedule;
};

/// What outlasts a call.
struct WorkerData {
  Bytes memory = 0;
  ObjectService* objects = nullptr;  ///< From the first that it needs.
  std::unordered_map<detail::TaskId, ActorData> actors{};
  std::unordered_map<detail::TaskId, RunningTask*> suspended{};

  // The handles that have gone since the last request. Any thread may let go of one.
  std::mutex mutex{};
  std::vector<detail::TaskId> released{};
  std::atomic<bool> has_released{false};

  std::vector<detail::TaskId> take_released() {
    const std::lock_guard lock(mutex);
    has_released = false;
    return std::exchange(released, {});
  }
};

/// Never destroyed, since other threads use it.
WorkerData& worker_data() {
  static auto* data = new WorkerData();
  return *data;
}

ObjectService& objects_of(worker::Invocation& call) {
  WorkerData& data = worker_data();
  if (data.objects == nullptr) {
    data.objects = new ObjectService(call.peer_services().divert(),
                                     data.memory == 0 ? UINT64_MAX : data.memory / 2);
  }
  return *data.objects;
}

ByteSpan begin_reply(fallow_call& call, const ReplyHead& head, std::size_t size) {
  auto* room = static_cast<std::byte*>(fallow_reply(&call, sizeof head + size));
  if (room == nullptr) throw std::bad_alloc();
  std::memcpy(room, &head, sizeof head);
  return {room + sizeof head, size};
}

void reply_with(fallow_call& call, const ReplyHead& head, ByteView bytes) {
  copy_bytes(bytes, begin_reply(call, head, bytes.size()).data());
}

/// `first` is padded, and its size is in the head. Gives the room after it.
ByteSpan begin_reply(fallow_call& call, ReplyHead::Form form, std::string_view first,
                     std::size_t size) {
  const std::size_t padded = round_up(first.size(), message::kAlignment);
  const ByteSpan room = begin_reply(call, {form, 0, first.size()}, padded + size);
  copy_bytes(message::as_bytes(first), room.data());
  return room.subspan(padded);
}

void reply_stored(worker::Invocation& call, std::size_t size, std::uint64_t digest = 0) {
  reply_with(
      call, {ReplyHead::Form::stored, 0, size},
      message::as_bytes(wire::encode(message::Receipt{objects_of(call).store().budget(), digest})));
}

void reply_unreadable(fallow_call& call, const InputHead& input, const Error& why) {
  reply_with(call, {ReplyHead::Form::unreadable, input.holder, input.task},
             message::as_bytes(wire::encode(message::Refusal{why.code(), why.what()})));
}

/// A call of the graph, with its inputs mapped. It has a copy of the call's bytes, which a
/// suspended task would otherwise lose to the next call.
struct Delivery {
  CallHead head;
  std::shared_ptr<std::vector<std::byte>> bytes;
  ByteView payload{};
  std::vector<Value> inputs{};
  std::optional<Error> error{};

  /// Returns false if it has replied that an input cannot be read.
  bool open(worker::Invocation& call) {
    ByteView rest = *bytes;
    payload = message::take(rest, head.payload_size);
    for (std::uint32_t count = 0; count < head.inputs; ++count) {
      const auto input = message::take<InputHead>(rest);
      try {
        open(call, input, rest);
      } catch (const Error& why) {
        reply_unreadable(call, input, why);
        return false;
      }
    }
    return true;
  }

  void open(worker::Invocation& call, const InputHead& input, ByteView& rest) {
    using enum InputHead::Form;
    if (input.form == actor) return inputs.push_back({.actor = input.name});
    if (head.action == message::Action::pull) {
      objects_of(call).pull(input.holder, input.name);
      return reply_stored(call, input.size);
    }
    if (input.form == own_object || input.form == object) {
      const auto memory = std::make_shared<Mapping>(objects_of(call).open(
          input.form == object ? std::optional(input.holder) : std::nullopt, input.name));
      return inputs.push_back({memory->bytes().first(input.size), memory, false, true});
    }
    inputs.push_back({message::take(rest, input.size), bytes, input.form == raised});
    if (input.form != InputHead::Form::error) return;
    const auto refusal = wire::decode<message::Refusal>(message::as_text(inputs.back().bytes));
    this->error.emplace(refusal.code, refusal.message);
  }
};

/// One task, from its start to its end.
class RunningTask final : public TaskCall, NonMovable {
 public:
  static inline thread_local RunningTask* current = nullptr;

  RunningTask(worker::Invocation& call, Delivery delivery)
      : call_(call), start_(std::move(delivery)), head_(start_.head) {
    current = this;
    if (head_.kind == detail::TaskKind::method) {
      actor_ = &worker_data().actors[head_.actor];
      call.checkpointer().use_schedule(actor_->schedule);
    }
  }
  ~RunningTask() { current = nullptr; }

  static int resume(Delivery delivery) {
    const auto found = worker_data().suspended.extract(delivery.head.task);
    wire::require(!found.empty(), "a resume of no task");
    RunningTask& task = *found.mapped();
    task.head_.object = delivery.head.object;
    task.head_.flags = delivery.head.flags;
    task.answer_ = std::move(delivery);
    return frame::resume(task.head_.task);
  }

  /// Ends the call with the request, and returns with the call that answers it.
  GraphAnswer ask(Request request, std::size_t size, const detail::Fill& fill) {
    if (!head_.has(CallHead::kMaySuspend))
      fail(ErrorCode::invalid_argument,
           "a task that makes tasks needs a worker that stays. Leave out max_tasks_per_child");
    request.released = worker_data().take_released();
    has_children_ |= request.verb == Request::Verb::submit;
    const ByteSpan room = begin_reply(call_, ReplyHead::Form::request, wire::encode(request), size);
    if (fill) fill(room);
    worker_data().suspended[head_.task] = this;
    current = nullptr;
    worker::Checkpointer::Suspended checkpoints = call_.checkpointer().suspend();
    frame::suspend(head_.task, call_);
    call_.checkpointer().resume(std::move(checkpoints));
    current = this;
    if (answer_->error) throw Error(*answer_->error);
    Delivery answer = std::exchange(answer_, std::nullopt).value();
    return {wire::decode<std::uint64_t>(message::as_text(answer.payload)),
            std::move(answer.inputs)};
  }

  void join() override {
    // An actor's handles outlast its calls, so the graph must hear of those that have gone.
    bool asks =
        has_children_ || (head_.kind == detail::TaskKind::method && worker_data().has_released);
    while (asks) asks = ask({Request::Verb::join}, 0, {}).number != 0;
    has_children_ = false;
  }

  [[nodiscard]] detail::TaskKind kind() const override { return head_.kind; }
  [[nodiscard]] ByteView payload() const override { return start_.payload; }
  [[nodiscard]] std::span<const Value> inputs() const override { return start_.inputs; }
  std::shared_ptr<void>& actor_state() override {
    return (actor_ != nullptr ? *actor_ : worker_data().actors[head_.actor]).object;
  }

  ByteSpan reserve(std::size_t size, std::size_t kept) override {
    const bool is_stored =
        draft_.file || (size > ObjectStore::kLargestInline && !head_.has(CallHead::kEager) &&
                        objects_of(call_).store().should_keep(size));
    if (!is_stored) return room_ = begin_reply(call_, {}, size);
    ObjectStore::Draft larger;
    try {
      larger = objects_of(call_).store().draft(size);
    } catch (const Error& why) {
      throw worker::CallAborted(why);
    }
    copy_bytes(room_.first(kept), larger.memory.data());
    draft_ = std::move(larger);
    return room_ = draft_.memory.bytes();
  }

  void succeed(std::size_t size) override {
    if (!draft_.file) return void(begin_reply(call_, {}, size));
    const std::uint64_t digest = digest_of_object(room_.first(size));
    objects_of(call_).store().add(head_.object, std::move(draft_), size);
    reply_stored(call_, size, digest);
  }

  void raise(std::string_view summary, ByteView exception) override {
    copy_bytes(exception,
               begin_reply(call_, ReplyHead::Form::raised, summary, exception.size()).data());
  }

 private:
  worker::Invocation& call_;
  Delivery start_;
  CallHead head_;
  ActorData* actor_ = nullptr;  ///< Of a method.
  ByteSpan room_;
  ObjectStore::Draft draft_;
  std::optional<Delivery> answer_;
  bool has_children_ = false;
};

}  // namespace

void check_is_in_task() {
  if (RunningTask::current == nullptr)
    fail(ErrorCode::invalid_argument,
         "only a task can make tasks or wait for them, and only on its own thread. Start it with "
         "`task`");
}

GraphAnswer ask_graph(Request request, std::size_t size, const detail::Fill& fill) {
  check_is_in_task();
  return RunningTask::current->ask(std::move(request), size, fill);
}

void join_children() {
  check_is_in_task();
  RunningTask::current->join();
}

void release_later(detail::TaskId id) {
  WorkerData& data = worker_data();
  const std::lock_guard lock(data.mutex);
  data.released.push_back(id);
  data.has_released = true;
}

void set_worker_memory(Bytes memory) { worker_data().memory = memory; }

}  // namespace fallow::client

namespace fallow::detail {

std::span<std::byte> Value::make_writable() const {
  auto* start = const_cast<std::byte*>(bytes.data());
  check_system(mprotect(start, bytes.size(), PROT_READ | PROT_WRITE), "copy an argument");
  return {start, bytes.size()};
}

int GraphAccess::open_shared(fallow_call* call, const SharedName& name) {
  return client::objects_of(*static_cast<worker::Invocation*>(call))
      .open_shared({name.task, name.object}, name.size)
      .release();
}

std::uint16_t GraphAccess::function_of(std::size_t registered) {
  return client::OwnProgram::get().function_of(registered);
}

bool GraphAccess::is_task(const fallow_call& call) {
  ByteView input(static_cast<const std::byte*>(call.input), call.input_size);
  return input.size() >= sizeof(client::CallHead) &&
         client::message::take<std::uint64_t>(input) == 0;
}

int GraphAccess::run(fallow_call* call, client::Body body) {
  using namespace client;
  auto& invocation = *static_cast<worker::Invocation*>(call);
  ByteView input(static_cast<const std::byte*>(call->input), call->input_size);
  const auto head = message::take<CallHead>(input);
  if (head.action == message::Action::run && !head.has(CallHead::kAbove) &&
      !worker_data().suspended.empty()) {
    begin_reply(*call, {ReplyHead::Form::declined}, 0);
    return 0;
  }
  if (head.has(CallHead::kNeedsRoom)) objects_of(invocation).store().spill_all();
  Delivery delivery{head, std::make_shared<std::vector<std::byte>>(input.begin(), input.end())};
  if (!delivery.open(invocation)) return 0;
  switch (head.action) {
    case message::Action::run:
      return frame::start(head.task, [&invocation, &delivery, body] {
        RunningTask task(invocation, std::move(delivery));
        try {
          body(task, &invocation);
        } catch (...) {
          task.join();
          throw;
        }
      });
    case message::Action::resume: return RunningTask::resume(std::move(delivery));
    case message::Action::pull: return 0;
    case message::Action::drop_actor: break;
  }
  worker_data().actors.erase(head.task);
  begin_reply(*call, {}, 0);
  return 0;
}

}  // namespace fallow::detail
