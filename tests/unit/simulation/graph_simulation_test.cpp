// Random graphs on workers that come and go, against a serial evaluation. One seed is one schedule.
#include <random>

#include "client/task/placement.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "tests/support/support.hpp"

namespace fallow::client {
namespace {

constexpr Bytes kObjectSize = 8 * kMiB;

/// What a task does. Its number here is its `arguments`.
struct Program {
  enum class End { small, large, raises };
  End end = End::small;
  int children = 0;  ///< It makes so many, one after another, and adds up their results.
};

/// Nothing stands for an exception.
using Expected = std::optional<std::uint64_t>;

std::uint64_t mix(std::uint64_t value, std::uint64_t input) { return value * 1000003 + input + 1; }

class GraphRun {
 public:
  explicit GraphRun(std::uint64_t seed)
      : random_(seed), placement_({.workers = 4, .limits = {.lineage_depth = 6}}) {}

  /// Returns how many calls of actors have run again.
  int run() {
    for (int step = 0; step < 400 && !testing::Test::HasFailure(); ++step) {
      const std::size_t choice = pick(100);
      disturb_pause();
      if (choice < 20) submit();
      if (choice == 20 && !workers_.empty())
        lose(std::next(workers_.begin(), pick_signed(workers_.size()))->first);
      if (choice > 20 && choice < 25 && workers_.size() < 4) add_worker();
      if (choice >= 25 && choice < 33 && !held_.empty()) release(pick(held_.size()));
      if (choice == 33 && !held_.empty()) cancel(held_[pick(held_.size())]);
      if (choice > 33) work(pick(20) == 0);
    }
    if (workers_.empty()) add_worker();
    for (auto& [id, worker] : workers_) placement_.set_paused(id, worker.is_paused = false);
    for (const Held& held : held_) graph().demand(held.id);
    drain();
    for (const Held& held : held_) check(held);
    while (!held_.empty()) release(0);
    drain();
    EXPECT_EQ(graph().size(), 0);
    EXPECT_EQ(graph().lineage_bytes(), 0);
    EXPECT_THAT(objects_, testing::IsEmpty());
    EXPECT_TRUE(placement_.actors().empty());
    for (const auto& [id, worker] : workers_) EXPECT_THAT(worker.actors, testing::IsEmpty());
    return repeats_;
  }

 private:
  struct Held {
    TaskId id;
    Expected expected;
    /// It depends on an actor, which may be lost, or on a task that may be cancelled.
    bool may_fail = false;
  };
  struct Frame {
    std::size_t program;
    std::uint64_t value;
    int asked = 0;
  };
  struct Worker {
    std::string node;
    bool is_gone = false;
    bool is_paused = false;
    std::deque<WorkOrder> orders{};
    std::map<TaskId, Frame> frames{};
    std::map<TaskId, std::size_t> actors{};  ///< How many calls have had their effect on each.
  };

  Graph& graph() { return placement_.graph(); }
  std::size_t pick(std::size_t count) { return random_() % count; }
  std::ptrdiff_t pick_signed(std::size_t count) { return static_cast<std::ptrdiff_t>(pick(count)); }

  detail::TaskSpec spec_of(const Program& program, TaskKind kind) {
    programs_.push_back(program);
    return {code_, std::to_string(programs_.size() - 1), {}, kind};
  }

  void submit() {
    const Program program{pick(25) == 0 ? Program::End::raises : static_cast<Program::End>(pick(2)),
                          pick(8) == 0 ? 2 : 0};
    const auto kind = pick(15) == 0 ? TaskKind::actor : TaskKind::task;
    detail::TaskSpec spec = spec_of(kind == TaskKind::actor ? Program() : program, kind);
    Held made{0, programs_.size() - 1, kind == TaskKind::actor};
    for (std::size_t left = held_.empty() ? 0 : pick(4); left > 0; --left) {
      const Held& input = held_[pick(held_.size())];
      const bool is_actor = graph().at(input.id).kind == TaskKind::actor;
      if (is_actor && (kind == TaskKind::actor || !spec.inputs.empty())) continue;
      if (is_actor) spec.kind = TaskKind::method;
      spec.inputs.push_back(input.id);
      made.may_fail |= input.may_fail;
      if (!input.expected) made.expected.reset();
      if (made.expected && !is_actor) made.expected = mix(*made.expected, *input.expected);
    }
    for (int child = 0; made.expected && child < programs_.back().children; ++child)
      made.expected = mix(*made.expected, mix(1, 0));
    if (programs_.back().end == Program::End::raises) made.expected.reset();
    made.id = placement_.submit(std::move(spec));
    held_.push_back(made);
  }

  void release(std::size_t place) {
    graph().release(held_[place].id);
    held_.erase(held_.begin() + static_cast<std::ptrdiff_t>(place));
  }

  void cancel(const Held& held) {
    if (!graph().cancel(held.id)) return;
    EXPECT_EQ(graph().at(held.id).state, GraphTask::State::failed);
  }

  void check(const Held& held) {
    const GraphTask& task = graph().at(held.id);
    if (task.state == GraphTask::State::failed) {
      EXPECT_TRUE(task.was_cancelled || (task.failure->error ? held.may_fail : !held.expected));
    } else if (task.kind != TaskKind::actor) {
      ASSERT_EQ(task.state, GraphTask::State::done);
      EXPECT_EQ(task.stored ? objects_.at({task.stored->holders[0], task.stored->object})
                            : std::stoull(task.value),
                held.expected);
    }
  }

  // Workers.

  void add_worker() {
    const std::string node = std::to_string(pick(3));
    workers_[++last_worker_] = {node};
    placement_.add_worker(last_worker_, node, node == "0");
  }

  void disturb_pause() {
    if (workers_.empty() || pick(25) != 0) return;
    auto& [id, worker] = *std::next(workers_.begin(), pick_signed(workers_.size()));
    if (worker.is_paused && pick(2) == 0) return placement_.drop_awaited_objects(id);
    worker.is_paused = !worker.is_paused;
    placement_.set_paused(id, worker.is_paused);
  }

  void lose(PeerId id) {
    Worker& worker = workers_.at(id);
    placement_.remove_worker(id, {ErrorCode::reclaimed, "it was reclaimed"});
    worker.is_gone = true;
    // Its last replies come after the news of its end.
    for (std::size_t replies = pick(2); replies > 0 && !worker.orders.empty(); --replies)
      carry_out(worker, take_order(worker));
    while (!worker.orders.empty()) {
      const WorkOrder order = take_order(worker);
      const GraphTask* task = graph().find(order.task);
      const bool is_bound = task != nullptr && task->parent != 0 && pick(2) == 0;
      is_bound ? placement_.on_failure(order, failure_of({ErrorCode::reclaimed, "it had started"}))
               : placement_.on_returned(order, 0);
    }
    std::erase_if(objects_, [&](const auto& entry) { return entry.first.first == id; });
    workers_.erase(id);
  }

  static WorkOrder take_order(Worker& worker) {
    WorkOrder order = std::move(worker.orders.front());
    worker.orders.pop_front();
    return order;
  }

  /// Returns whether anything has moved.
  bool work(bool recalls) {
    now_ += 1ms;
    bool has_moved = false;
    for (auto& [id, worker] : workers_) {
      if (worker.is_paused) continue;
      auto order = worker.orders.size() < 2 ? placement_.next(id, now_) : std::nullopt;
      if (order) send(worker, std::move(*order));
      has_moved |= !worker.orders.empty();
      if (worker.orders.empty() || pick(3) == 0) continue;
      recalls ? placement_.on_returned(take_order(worker), 0)
              : carry_out(worker, take_order(worker));
    }
    for (const auto& freed : std::exchange(graph().effects().frees, {})) objects_.erase(freed);
    return has_moved;
  }

  void drain() {
    for (int step = 0; step < 100000; ++step) {
      if (work(false)) continue;
      const Time deadline = placement_.take_deadline();
      if (graph().unfinished() == 0 && !placement_.has_work()) return;
      if (deadline != Time::max()) now_ = std::max(now_, deadline);
    }
    FAIL() << graph().unfinished() << " tasks never end";
  }

  void send(Worker& worker, WorkOrder order) {
    EXPECT_FALSE(order.source != kClientPeer && workers_.at(order.source).is_paused);
    for (const TaskId id : order.action == WorkOrder::Action::run ? graph().at(order.task).inputs
                                                                  : std::vector<TaskId>()) {
      const GraphTask& input = graph().at(id);
      ASSERT_EQ(input.state, GraphTask::State::done);
      if (input.stored)
        sources_[{order.object, id}] = {placement_.find_near(*input.stored, order.worker).value(),
                                        input.stored->object};
    }
    worker.orders.push_back(std::move(order));
  }

  void carry_out(Worker& worker, const WorkOrder& order) {
    const Error missing(ErrorCode::node_lost, "its holder has gone");
    if (order.action == WorkOrder::Action::drop_actor) {
      worker.actors.erase(order.task);
      return placement_.on_value(order, "");
    }
    if (order.action == WorkOrder::Action::pull) {
      const auto found = objects_.find({order.source, order.object});
      if (found == objects_.end())
        return placement_.on_unreadable(order, order.pulled, order.source, missing);
      EXPECT_TRUE(objects_.emplace(std::pair(order.worker, order.object), found->second).second);
      return placement_.on_pulled(order);
    }
    const GraphTask& task = graph().at(order.task);
    const bool resumes = task.kind == TaskKind::resume;
    if (!resumes && !order.is_above && !worker.frames.empty())
      return placement_.on_returned(order, 0);
    const std::size_t number = resumes ? 0 : std::stoull(task.arguments);
    Frame frame = resumes ? worker.frames.at(task.parent) : Frame{number, number};
    for (const TaskId id : task.inputs) {
      const GraphTask& input = graph().at(id);
      const auto source = sources_.find({order.object, id});
      if (source != sources_.end() && !objects_.contains(source->second))
        return placement_.on_unreadable(order, id, source->second.first, missing);
      if (input.kind == TaskKind::actor) continue;
      const auto value =
          source != sources_.end() ? objects_.at(source->second) : std::stoull(input.value);
      frame.value = mix(frame.value, value);
    }
    if (task.kind == TaskKind::actor)
      worker.actors[order.task] = number % 3 == 0 ? 0 : restore(order.task);
    go_on(worker, order, frame);
  }

  std::size_t restore(TaskId actor) {
    if (!graph().checkpoints_of(actor))
      graph().set_checkpoints(actor, std::make_shared<Checkpoints>());
    Checkpoints& saved = *graph().checkpoints_of(actor);
    std::size_t calls = 0;
    if (!saved.begin_reading(1).empty())
      std::memcpy(&calls, saved.take_unread(sizeof calls).data(), sizeof calls);
    return calls;
  }

  /// An actor has had each of its calls once, and in order, whichever workers it has been on.
  void end_method(Worker& worker, TaskId id, std::size_t number) {
    const TaskId actor = graph().at(id).parent;
    ASSERT_TRUE(worker.actors.contains(actor)) << "an actor has started afresh";
    std::vector<std::size_t>& history = histories_[actor];
    const std::size_t calls = ++worker.actors[actor];
    if (calls <= history.size()) {
      ++repeats_;
      ASSERT_EQ(history[calls - 1], number);
    } else {
      ASSERT_LT(history.empty() ? 0 : history.back(), number);
      history.push_back(number);
    }
    if (pick(3) != 0) return;
    const auto saved = std::make_shared<Checkpoints>();
    saved->begin_saving(sizeof calls);
    std::memcpy(saved->take_room(sizeof calls).data(), &calls, sizeof calls);
    saved->commit({}, false);
    graph().set_checkpoints(id, saved);
  }

  void go_on(Worker& worker, const WorkOrder& order, Frame frame) {
    const Program program = programs_[frame.program];
    worker.frames.erase(graph().at(order.task).parent);
    if (frame.asked++ < program.children) {
      const TaskId parent = placement_.on_suspended(order);
      if (parent == 0) return;
      worker.frames[parent] = frame;
      const TaskId child = placement_.submit({code_, frame.program == 1 ? "0" : "1"}, parent);
      return placement_.suspensions().resume(parent, {.awaited = child});
    }
    const GraphTask& task = graph().at(order.task);
    const TaskId subject = task.kind == TaskKind::resume ? task.parent : order.task;
    if (graph().at(subject).kind == TaskKind::method) end_method(worker, subject, frame.program);
    if (program.end == Program::End::raises)
      return placement_.on_failure(order, std::make_shared<detail::TaskFailure>());
    if (program.end == Program::End::small)
      return placement_.on_value(order, std::to_string(frame.value));
    const PeerId holder = order.is_eager ? kClientPeer : order.worker;
    objects_[{holder, order.object}] = frame.value;
    placement_.on_stored(order, {kObjectSize, holder, 4 * kObjectSize, frame.value | 1});
  }

  std::mt19937_64 random_;
  Placement placement_;
  const std::shared_ptr<detail::TaskCode> code_ =
      std::make_shared<detail::TaskCode>(detail::TaskCode{.options = {.repeatable = true}});
  Time now_;
  std::vector<Program> programs_{{Program::End::large},
                                 {Program::End::small, 1}};  ///< A grandchild's, and a child's.
  std::vector<Held> held_;
  std::map<PeerId, Worker> workers_;
  PeerId last_worker_ = 0;
  std::map<TaskId, std::vector<std::size_t>> histories_;
  int repeats_ = 0;
  std::map<std::pair<PeerId, ObjectId>, std::uint64_t> objects_;
  /// Where each order was told to read each input.
  std::map<std::pair<ObjectId, TaskId>, std::pair<PeerId, ObjectId>> sources_;
};

TEST(GraphSimulation, EveryResultIsThatOfASerialRunAndNothingIsLeft) {
  const auto setting = [](const char* name, std::uint64_t usual) {
    return to_number<std::uint64_t>(environment_variable(name).value_or("")).value_or(usual);
  };
  const std::uint64_t first = setting("FALLOW_FIRST_SEED", 1);
  int repeats = 0;
  for (std::uint64_t seed = first; seed < first + setting("FALLOW_SCHEDULES", FALLOW_SCHEDULES);
       ++seed) {
    SCOPED_TRACE(fmt::format("FALLOW_FIRST_SEED={}", seed));
    ASSERT_NO_THROW(repeats += GraphRun(seed).run());
    if (HasFailure()) return;
  }
  EXPECT_TRUE(repeats > 0 || first != 1) << "no actor has come back";
}

}  // namespace
}  // namespace fallow::client
