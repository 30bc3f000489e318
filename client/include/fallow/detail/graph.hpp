#pragma once

#include <exception>
#include <fallow/detail/core.hpp>

/// What the faces of tasks, objects and actors need of the library. No program should use it.
namespace fallow::detail {

/// Names a task, or a value that was put. It is never 0, and never used again.
using TaskId = std::uint64_t;

/// What many tasks have in common.
struct TaskCode {
  std::uint16_t function = 0;
  CallOptions options{};
  std::string prefix{};  ///< It comes before each task's arguments.
  std::vector<BorrowedSpan> borrowed_spans{};
  std::shared_ptr<void> owner{};  ///< Of those spans. Any thread may let go of it.
  std::string name{};             ///< For errors, in place of the function's.
};

enum class TaskKind : std::uint8_t {
  task,
  actor,   ///< Makes one.
  method,  ///< Calls the actor that is its first input.
  value,   ///< It does not run.
  resume,  ///< The graph's own: goes on with a task that has waited.
};

struct TaskSpec {
  std::shared_ptr<const TaskCode> code{};
  std::string arguments{};
  std::vector<TaskId> inputs{};
  TaskKind kind = TaskKind::task;
  /// Its result goes to the client, whatever its size.
  bool is_eager = false;
  /// It is cancelled if nothing needs its result by the time that it would start.
  bool is_lazy = false;
};

/// Why a task has no value. Its dependents share it.
struct TaskFailure {
  std::exception_ptr error{};
  std::string raised{};   ///< Without an error: a binding's own exception.
  std::string summary{};  ///< Of that exception, in one line.
};

/// A task's result. The bytes are 16-byte aligned, and last as long as the owner.
struct FALLOW_API Value {
  std::span<const std::byte> bytes{};
  std::shared_ptr<const void> owner{};
  bool is_raised = false;  ///< It is a binding's exception.
  bool is_mapped = false;
  TaskId actor = 0;  ///< If it stands for one.

  /// Of one that is mapped. What is written stays in this copy.
  [[nodiscard]] std::span<std::byte> make_writable() const;
};

enum class TaskStatus : std::uint8_t { pending, running, succeeded, failed, cancelled };

/// How any call can name a large value that was put, for `GraphAccess::open_shared`.
struct SharedName {
  TaskId task = 0;
  std::uint64_t object = 0;
  std::uint64_t size = 0;
};

using Fill = std::function<void(std::span<std::byte>)>;

/// A lease's graph, as its client or one of its tasks reaches it. Each id that it gives must be
/// released once.
class TaskGraph {
 public:
  TaskGraph() = default;
  TaskGraph(const TaskGraph&) = delete;
  TaskGraph& operator=(const TaskGraph&) = delete;
  virtual ~TaskGraph() = default;

  virtual TaskId submit(TaskSpec spec) = 0;
  virtual TaskId put(std::size_t size, const Fill& fill) = 0;
  virtual void release(TaskId id) noexcept = 0;
  /// Only one that has not started can be cancelled.
  virtual bool cancel(TaskId id) = 0;
  /// A task waits for it first, or one that polls would keep it from running.
  virtual TaskStatus status(TaskId id) = 0;
  /// Returns whether it has ended. In a task there is no limit.
  virtual bool wait(TaskId id, std::chrono::nanoseconds limit) = 0;
  /// Throws its error, and gives nothing at the limit.
  virtual std::optional<Value> get(TaskId id, std::chrono::nanoseconds limit) = 0;
  /// Whether every task has ended. In a task: those that it has made, with no limit.
  virtual bool wait_for_all(std::chrono::nanoseconds limit) = 0;
};

/// What only the client can do.
class OwnTaskGraph : public TaskGraph {
 public:
  /// A value that comes later, through `fulfil` or `reject`.
  virtual TaskId promise() = 0;
  virtual void fulfil(TaskId id, std::size_t size, const Fill& fill) = 0;
  virtual void reject(TaskId id, TaskFailure failure) = 0;

  /// `collect` gives it once it has ended.
  virtual void watch(TaskId id) = 0;
  virtual std::vector<TaskId> collect(std::chrono::nanoseconds limit) = 0;

  virtual void cancel_all() = 0;
  /// The results on workers that nothing has used. Each must be released.
  virtual std::vector<TaskId> find_unused() = 0;
  /// Has the client keep a copy. Returns false at the limit.
  virtual bool save(TaskId id, std::chrono::nanoseconds limit) = 0;
  virtual SharedName name_of(TaskId id) = 0;
};

/// At a worker: the task that is running.
class TaskCall {
 public:
  TaskCall() = default;
  TaskCall(const TaskCall&) = delete;
  TaskCall& operator=(const TaskCall&) = delete;

  [[nodiscard]] virtual TaskKind kind() const = 0;
  /// Its code's prefix, and its arguments.
  [[nodiscard]] virtual std::span<const std::byte> payload() const = 0;
  [[nodiscard]] virtual std::span<const Value> inputs() const = 0;
  /// What its actor keeps from call to call.
  virtual std::shared_ptr<void>& actor_state() = 0;

  /// Waits for the tasks that it has made. It comes before the result.
  virtual void join() = 0;
  /// Room for at least `size` bytes of result, which starts with the first `kept` of the last room.
  virtual std::span<std::byte> reserve(std::size_t size, std::size_t kept) = 0;
  virtual void succeed(std::size_t size) = 0;
  virtual void raise(std::string_view summary, std::span<const std::byte> exception) = 0;

 protected:
  ~TaskCall() = default;
};

struct FALLOW_API GraphAccess {
  /// It keeps the lease's state alive, as a Function does.
  static std::shared_ptr<OwnTaskGraph> graph(const Lease& lease);
  /// Throws unless the lease runs this program.
  static std::shared_ptr<TaskGraph> graph_of_lambdas(const Lease& lease);
  /// In a task: the graph that it belongs to. Throws anywhere else.
  static std::shared_ptr<TaskGraph> current();
  /// `registered` is from `ProgramAccess::register_task`.
  static std::uint16_t function_of(std::size_t registered);

  /// In any call: a descriptor of the node's copy, which the caller must close; or -1.
  static int open_shared(fallow_call* call, const SharedName& name);

  /// Whether the graph has sent it. The input of another call must not begin with 8 zeros.
  static bool is_task(const fallow_call& call);
  /// What a task's entry point does. `body` may run on another thread.
  static int run(fallow_call* call, void (*body)(TaskCall&, fallow_call*));
};

}  // namespace fallow::detail
