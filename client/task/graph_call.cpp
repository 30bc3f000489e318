#include "client/task/graph_call.hpp"

#include "client/call/state_relay.hpp"
#include "common/base/secret.hpp"
namespace fallow::client {
namespace {

using message::as_bytes;
using message::as_text;

constexpr std::size_t kLargestKeptInput = 64 * kKiB;

/// Returns the number that answers it, and what must end first.
std::pair<std::uint64_t, TaskId> grant(const message::Request& request, ByteView bytes,
                                       TaskId parent, Placement& placement, ObjectStore& store) {
  using enum message::Request::Verb;
  Graph& graph = placement.graph();
  switch (request.verb) {
    case submit: {
      const auto code = std::make_shared<detail::TaskCode>(detail::TaskCode{
          .function = request.function, .options = request.options, .name = request.name});
      return {placement.submit({code, std::string(as_text(bytes)), request.inputs, request.kind,
                                request.is_eager},
                               parent),
              0};
    }
    case put: {
      const TaskId id = placement.submit({.kind = TaskKind::value}, parent);
      set_value(placement, store, id, bytes);
      return {id, 0};
    }
    case cancel: return {graph.cancel(request.task) ? 1 : 0, 0};
    case status: return {static_cast<std::uint64_t>(status_of(graph.at(request.task))), 0};
    case join: {
      const TaskId child = placement.suspensions().find_unfinished_child(parent);
      return {child, child};
    }
    default: graph.at(request.task); return {0, request.task};
  }
}

}  // namespace

detail::TaskStatus status_of(const GraphTask& task) {
  using enum detail::TaskStatus;
  if (task.state == GraphTask::State::failed) return task.was_cancelled ? cancelled : failed;
  if (task.has_ended) return succeeded;
  return task.state == GraphTask::State::running ? running : pending;
}

void set_value(Placement& placement, ObjectStore& store, TaskId id, ByteView bytes) {
  if (!store.should_keep(bytes.size()))
    return placement.graph().finish(id, std::string(as_text(bytes)));
  const ObjectId object = placement.name_object();
  store.add(object, bytes);
  placement.graph().finish(id, object, bytes.size(), kClientPeer);
}

void GraphCall::append(ByteView bytes) { input_.insert(input_.end(), bytes.begin(), bytes.end()); }

Call& GraphCall::prepare(WorkOrder order, Placement& placement) {
  order_ = std::move(order);
  CallOptions options = order_.code->options;
  options.timeout = std::min(options.timeout, kForever);
  CallPolicy policy;
  int failed_tries = 0;
  std::shared_ptr<Checkpoints> checkpoints;
  if (order_.action == WorkOrder::Action::run) {
    const GraphTask& task = placement.graph().at(order_.task);
    write_task(task, placement);
    policy.timeout = options.timeout;
    // What goes on with the state of one worker cannot start again on another.
    if (task.kind == TaskKind::task || task.kind == TaskKind::actor ||
        (task.kind == TaskKind::method && placement.actors().can_come_back(task.parent)))
      policy = {options.timeout, options.retries, options.repeatable};
    failed_tries = task.failed_tries;
    subject_ = task.kind == TaskKind::resume ? task.parent : order_.task;
    checkpoints = placement.graph().checkpoints_of(subject_);
    // One that goes on from a checkpoint does not make its first tasks again.
    if (task.kind != TaskKind::resume && (!checkpoints || checkpoints->commits() == 0))
      placement.graph().begin_children_again(subject_);
    if (!checkpoints && task.creator != 0 && task.kind != TaskKind::resume) {
      static const std::string kProcess = random_hex(12);
      checkpoints = std::make_shared<Checkpoints>();
      checkpoints->state_history = std::make_shared<StateHistory>(
          fmt::format("{}.{}", kProcess, placement.graph().place_of(subject_)));
    }
    // The actor has come back as it was before this call.
    if (checkpoints && task.kind == TaskKind::method) checkpoints->take_unpaired();
  } else if (order_.action == WorkOrder::Action::pull) {
    append_head(message::CallHead{.action = message::Action::pull, .inputs = 1});
    append_head(message::InputHead{message::InputHead::Form::object, order_.source, order_.object,
                                   placement.graph().at(order_.pulled).stored->size,
                                   order_.pulled});
  } else {
    append_head(message::CallHead{.action = message::Action::drop_actor, .task = order_.task});
  }
  Call& call = call_.emplace(order_.code->function, input_, small_reply_, policy);
  call.failed_tries = failed_tries;
  call.checkpoints = std::move(checkpoints);
  call.borrowed_spans = borrowed_spans_;
  call.takes_any_size = call.is_placed = true;
  call.name = order_.code->name;
  call.header_size = sizeof(message::CallHead);
  return call;
}

void GraphCall::write_task(const GraphTask& task, Placement& placement) {
  using Head = message::CallHead;
  const bool resumes = task.kind == TaskKind::resume;
  const std::string_view prefix = resumes ? std::string_view() : task.code->prefix;
  // A method's first input is its actor. A wait needs nothing of what it has waited for.
  const std::span inputs =
      std::span(task.inputs)
          .subspan(task.kind == TaskKind::method || (task.is_only_waiting && !task.inputs.empty())
                       ? 1
                       : 0);
  const bool has_failure = task.failure && !task.is_only_waiting;
  append_head(message::CallHead{
      .action = resumes ? message::Action::resume : message::Action::run,
      .kind = task.kind,
      .flags = static_cast<std::uint8_t>((order_.is_eager ? Head::kEager : 0) |
                                         (order_.is_above ? Head::kAbove : 0) |
                                         (order_.needs_room ? Head::kNeedsRoom : 0) |
                                         (placement.has_passing_workers() ? 0 : Head::kMaySuspend)),
      .inputs = static_cast<std::uint32_t>(inputs.size()) + (has_failure ? 1 : 0),
      .object = order_.object,
      .task = resumes ? task.parent : order_.task,
      .actor = task.kind == TaskKind::actor ? order_.task : task.parent,
      .payload_size = prefix.size() + task.arguments.size()});
  append(as_bytes(prefix));
  append(as_bytes(task.arguments));
  for (const TaskId input : inputs) write_input(input, placement);
  if (has_failure) {
    placement.graph().mark_as_read(task.failure);
    write_failure(*task.failure);
  }
  if (resumes) return;
  borrowed_spans_ = task.code->borrowed_spans;
  for (detail::BorrowedSpan& span : borrowed_spans_)
    span.remote_span_at += sizeof(message::CallHead);
}

void GraphCall::write_input(TaskId id, Placement& placement) {
  using enum message::InputHead::Form;
  const GraphTask& input = placement.graph().at(id);
  pad();
  if (input.kind == TaskKind::actor) return append_head(message::InputHead{actor, 0, id});
  if (const StoredResult* stored = input.stored.get()) {
    const PeerId holder = placement.find_near(*stored, order_.worker).value();
    return append_head(message::InputHead{holder == order_.worker ? own_object : object, holder,
                                          stored->object, stored->size, id});
  }
  append_head(message::InputHead{.size = input.value.size()});
  append(as_bytes(input.value));
}

void GraphCall::write_failure(const detail::TaskFailure& failure) {
  using enum message::InputHead::Form;
  std::string bytes = failure.raised;
  try {
    if (failure.error) std::rethrow_exception(failure.error);
  } catch (const Error& why) {
    bytes = wire::encode(message::Refusal{why.code(), why.what()});
  }
  pad();
  append_head(message::InputHead{.form = failure.error ? error : raised, .size = bytes.size()});
  append(as_bytes(bytes));
}

void GraphCall::report(Placement& placement, ObjectStore& store, std::size_t functions) {
  const Call& call = call_.value();
  if (call.checkpoints) placement.graph().set_checkpoints(subject_, call.checkpoints);
  if (call.was_returned) return placement.on_returned(order_, call.failed_tries);
  if (call.error)
    return placement.on_failure(order_, std::make_shared<detail::TaskFailure>(call.error));
  try {
    read_reply({call.reply ? call.reply.data() : small_reply_.data(), call.written}, placement,
               store, functions);
  } catch (const std::exception& failure) {
    placement.on_failure(order_, failure_of(as_error(failure)));
  }
}

/// It throws only before it has told the placement.
void GraphCall::read_reply(ByteView reply, Placement& placement, ObjectStore& store,
                           std::size_t functions) {
  using enum message::ReplyHead::Form;
  const auto head = message::take<message::ReplyHead>(reply);
  switch (head.form) {
    case value: {
      const std::uint64_t digest = order_.is_repeat ? digest_of_object(reply) : 0;
      if (!store.should_keep(reply.size()))
        return placement.on_value(order_, std::string(as_text(reply)), digest);
      store.add(order_.object, reply);
      return placement.on_stored(order_, {.size = reply.size(), .digest = digest});
    }
    case raised: {
      const std::string summary(as_text(message::take(reply, head.size)));
      return placement.on_failure(order_, std::make_shared<detail::TaskFailure>(
                                              nullptr, std::string(as_text(reply)), summary));
    }
    case stored: {
      const auto receipt = wire::decode<message::Receipt>(as_text(reply));
      return placement.on_stored(order_,
                                 {head.size, order_.worker, receipt.budget, receipt.digest});
    }
    case declined: return placement.on_returned(order_, call_.value().failed_tries);
    case unreadable: {
      const auto why = wire::decode<message::Refusal>(as_text(reply));
      return placement.on_unreadable(order_, head.size, head.holder, {why.code, why.message});
    }
    default: wire::require(head.form == request, "a task's reply of an unknown form");
  }
  const auto asked = wire::decode<message::Request>(as_text(message::take(reply, head.size)));
  wire::require(asked.function < functions && asked.kind < TaskKind::value,
                "a task that cannot be");
  const TaskId parent = placement.on_suspended(order_);
  if (parent == 0) return;
  Suspensions::Answer answer{.is_only_waiting = asked.verb != message::Request::Verb::get};
  try {
    const auto [number, awaited] = grant(asked, reply, parent, placement, store);
    answer.payload = wire::encode(number);
    answer.awaited = awaited;
  } catch (const std::exception& failure) {
    answer = {.failure = failure_of(as_error(failure))};
  }
  placement.suspensions().resume(parent, std::move(answer));
  for (const TaskId child : asked.released) placement.suspensions().release_child(child);
}

void GraphCall::clear() {
  call_.reset();
  order_ = {};
  subject_ = 0;
  borrowed_spans_.clear();
  input_.clear();
  if (input_.capacity() > kLargestKeptInput) input_.shrink_to_fit();
}

}  // namespace fallow::client
