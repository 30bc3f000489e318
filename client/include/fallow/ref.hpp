#pragma once

#include <fallow/checkpoint.hpp>
#include <fallow/detail/graph.hpp>
#include <fallow/task.hpp>

// Tasks that use each other's results, values that stay on the nodes, and actors.
namespace fallow {

template <class T>
class Ref;
template <class T>
class Actor;

namespace detail {

/// One handle of something in a graph.
struct TaskHandle {
  TaskHandle(std::shared_ptr<TaskGraph> new_graph, TaskId new_id, bool borrows)
      : graph(std::move(new_graph)), id(new_id), is_borrowed(borrows) {}
  TaskHandle(const TaskHandle&) = delete;
  TaskHandle& operator=(const TaskHandle&) = delete;
  ~TaskHandle() {
    if (!is_borrowed) graph->release(id);
  }

  std::shared_ptr<TaskGraph> graph;
  TaskId id;
  bool is_borrowed;  ///< As an argument is.
};

/// What every Ref and Actor has. Copies share it.
class SharedHandle {
 public:
  SharedHandle() = default;
  /// Not for programs.
  SharedHandle(const std::shared_ptr<TaskGraph>& graph, TaskId id, bool borrows = false)
      : handle_(std::make_shared<TaskHandle>(graph, id, borrows)) {}

  [[nodiscard]] const TaskHandle& handle() const {
    if (!handle_) throw Error(ErrorCode::invalid_argument, "this Ref or Actor is empty");
    return *handle_;
  }

 private:
  std::shared_ptr<const TaskHandle> handle_;
};

template <class T>
T decode(const Value& value) {
  Reader in(value.bytes, nullptr);
  return std::get<0>(take_all<T>(in));
}

/// The parameters of a callable that is not generic.
template <class Task>
auto parameters_of() {
  if constexpr (requires { std::function(std::declval<Task>()); }) {
    return []<class Result, class... Parameters>(std::function<Result(Parameters...)>*) {
      return std::type_identity<std::tuple<std::remove_cvref_t<Parameters>...>>();
    }(static_cast<decltype(std::function(std::declval<Task>()))*>(nullptr));
  } else {
    return std::type_identity<std::tuple<>>();
  }
}

template <class Task>
struct Parameters : decltype(parameters_of<Task>()) {};
template <class Pointer>
struct Parameters<PortableFunction<Pointer>> : Parameters<Pointer> {};

/// void where the callable does not say.
template <class Task, std::size_t kPlace>
auto parameter_at() {
  using All = typename Parameters<Task>::type;
  if constexpr (kPlace < std::tuple_size_v<All>) {
    return std::type_identity<std::tuple_element_t<kPlace, All>>();
  } else {
    return std::type_identity<void>();
  }
}

/// How one argument gets to a task that takes it as `Parameter`.
template <class T, class Parameter>
struct TaskArgument {
  static_assert(!holds<T, IsView>(),
                "fallow: a task may run later, or again, so it cannot borrow a span. Pass a "
                "container, or `put` one");
  static_assert(check_value<T>());
  using Received = T;

  static void write(Writer& out, const T& value, const auto& /*add_input*/) {
    detail::put(out, value);
  }
  static T read(Reader& in, std::span<const Value>& /*inputs*/) { return take<T>(in); }
};

template <class T, class Parameter>
struct TaskArgument<Ref<T>, Parameter> {
  static_assert(!IsWritableSpan<Parameter>::value,
                "fallow: other tasks share a Ref's value. Take a std::span<const T>");
  using Received = std::conditional_t<std::is_void_v<T>, std::monostate,
                                      std::conditional_t<View<Parameter>, Parameter, T>>;

  static void write(Writer& /*out*/, const Ref<T>& ref, const auto& add_input) { add_input(ref); }
  static Received read(Reader& /*in*/, std::span<const Value>& inputs) {
    const Value& value = std::exchange(inputs, inputs.subspan(1)).front();
    if constexpr (View<Received>) {
      static_assert(Run<T> && std::same_as<typename T::value_type, typename Received::value_type>,
                    "fallow: the span is of other values than the Ref's");
      Reader in(value.bytes, nullptr);
      return take_rest<Received>(in);
    } else {
      return decode<Received>(value);
    }
  }
};

/// A Future cancels its call when it goes, so a task cannot wait for it later.
template <class T, class Parameter>
struct TaskArgument<Future<T>, Parameter> : TaskArgument<T, Parameter> {
  static void write(Writer& out, const Future<T>& future, const auto& add_input) {
    TaskArgument<T, Parameter>::write(out, future.get(), add_input);
  }
};

template <class Parameter>
struct ItemOf : std::type_identity<void> {};
template <class Item>
struct ItemOf<std::vector<Item>> : std::type_identity<Item> {};

template <class T, class Parameter>
struct TaskArgument<std::vector<Ref<T>>, Parameter> {
  using Item = TaskArgument<Ref<T>, typename ItemOf<Parameter>::type>;
  using Received = std::vector<typename Item::Received>;

  static void write(Writer& out, const std::vector<Ref<T>>& refs, const auto& add_input) {
    detail::put<std::uint64_t>(out, refs.size());
    for (const Ref<T>& ref : refs) add_input(ref);
  }
  static Received read(Reader& in, std::span<const Value>& inputs) {
    Received items;
    for (auto left = take<std::uint64_t>(in); left > 0; --left)
      items.push_back(Item::read(in, inputs));
    return items;
  }
};

template <class T, class Parameter>
struct TaskArgument<Actor<T>, Parameter> {
  using Received = Actor<T>;

  static void write(Writer& out, const Actor<T>& actor, const auto& add_input) {
    detail::put(out, actor.options_);
    add_input(actor);
  }
  static Received read(Reader& in, std::span<const Value>& inputs) {
    return {GraphAccess::current(), std::exchange(inputs, inputs.subspan(1)).front().actor,
            take<CallOptions>(in), true};
  }
};

template <class T>
struct MakeActor {
  template <class... Arguments>
  std::shared_ptr<void> operator()(Arguments&&... arguments) const {
    return std::make_shared<T>(std::forward<Arguments>(arguments)...);
  }
};

template <auto kMethod>
struct CallMethod {
  template <class T, class... Arguments>
  auto operator()(T& object, Arguments&&... arguments) const {
    return (object.*kMethod)(std::forward<Arguments>(arguments)...);
  }
};

template <class Method>
struct MethodParameters;
template <class Result, class T, class... Rest, bool kIsNoexcept>
struct MethodParameters<Result (T::*)(Rest...) noexcept(kIsNoexcept)>
    : Parameters<Result (*)(T&, Rest...)> {};
template <class Result, class T, class... Rest, bool kIsNoexcept>
struct MethodParameters<Result (T::*)(Rest...) const noexcept(kIsNoexcept)>
    : Parameters<Result (*)(T&, Rest...)> {};
template <auto kMethod>
struct Parameters<CallMethod<kMethod>> : MethodParameters<decltype(kMethod)> {};

/// One kind of task: a callable with these arguments. A method's takes an `Object&` before them.
template <TaskKind kKind, class Object, class Task, class Places, class... Arguments>
class GraphLambda;

template <TaskKind kKind, class Object, class Task, std::size_t... kPlaces, class... Arguments>
class GraphLambda<kKind, Object, Task, std::index_sequence<kPlaces...>, Arguments...> {
  static_assert(check_task<Task>());
  static constexpr std::size_t kFirst = kKind == TaskKind::method ? 1 : 0;
  template <class T, std::size_t kPlace>
  using Argument = TaskArgument<T, typename decltype(parameter_at<Task, kFirst + kPlace>())::type>;

  static auto run(TaskCall& call) {
    Reader in(call.payload(), nullptr);
    using Bytes = std::array<unsigned char, sizeof(Task)>;
    auto task = std::bit_cast<Task>(std::is_empty_v<Task> ? Bytes() : take<Bytes>(in));
    [[maybe_unused]] std::span<const Value> inputs = call.inputs();
    // Braces, since only they fix the order.
    std::tuple<typename Argument<Arguments, kPlaces>::Received...> values{
        Argument<Arguments, kPlaces>::read(in, inputs)...};
    if constexpr (kKind == TaskKind::method) {
      return task(*static_cast<Object*>(call.actor_state().get()),
                  std::move(std::get<kPlaces>(values))...);
    } else {
      return std::apply(task, std::move(values));
    }
  }

 public:
  using Result = decltype(run(std::declval<TaskCall&>()));

  static TaskId submit(TaskGraph& graph, TaskSpec spec, const CallOptions& options,
                       const Task& task, const Arguments&... arguments) {
    check_captures(task);
    spec.kind = kKind;
    spec.code =
        std::make_shared<TaskCode>(TaskCode{GraphAccess::function_of(kRegistered), options});
    [[maybe_unused]] const auto add_input = [&](const SharedHandle& input) {
      if (input.handle().graph.get() != &graph)
        throw Error(ErrorCode::invalid_argument,
                    "a Ref or an actor of another lease cannot be an argument. Pass its value");
      spec.inputs.push_back(input.handle().id);
    };
    spec.arguments = encode([&](Writer& out) {
      if constexpr (!std::is_empty_v<Task>) out.put(std::addressof(task), sizeof task);
      (Argument<Arguments, kPlaces>::write(out, arguments, add_input), ...);
    });
    return graph.submit(std::move(spec));
  }

 private:
  static void body(TaskCall& call, fallow_call* raw) {
    const Running running(raw);
    if constexpr (kKind == TaskKind::method) {
      RunningMethod method(
          {static_cast<const std::byte*>(call.actor_state().get()), sizeof(Object)});
      finish(call, method.save);
    } else {
      finish(call, {});
    }
  }

  /// `save` may be set by the time that the task has run.
  static void finish(TaskCall& call, const std::function<void()>& save) {
    GrowingWriter out([&](std::size_t size, std::size_t kept) { return call.reserve(size, kept); });
    if constexpr (kKind == TaskKind::actor) {
      std::shared_ptr<void> object = run(call);
      call.join();
      call.actor_state() = std::move(object);
    } else if constexpr (std::is_void_v<Result>) {
      run(call);
      call.join();
      if (save) save();
    } else {
      static_assert(!std::derived_from<Result, SharedHandle>,
                    "fallow: a task cannot return a Ref or an actor. Return `ref.get()`");
      static_assert(check_result<Result>());
      const Result result = run(call);
      call.join();
      if (save) save();
      put_all(out, result);
    }
    call.succeed(out.written().size());
  }

  static int entry(fallow_call* call) { return GraphAccess::run(call, body); }

  static inline const std::size_t kRegistered = ProgramAccess::register_task(typeid(Task), entry);
};

template <TaskKind kKind, class Object, class Task, class... Arguments>
using GraphLambdaFor = GraphLambda<kKind, Object, Portable<Task>,
                                   std::index_sequence_for<Arguments...>, Sent<Arguments>...>;

}  // namespace detail

/// The result of a task, or a value that was put. As an argument of a task it stands for that
/// value, which is freed with the last copy of it. Any number of threads may use it.
template <class T>
class Ref : public detail::SharedHandle {
 public:
  using SharedHandle::SharedHandle;

  /// Waits, and returns a copy of the value or throws the task's error.
  T get() const {  // NOLINT(modernize-use-nodiscard)
    [[maybe_unused]] const auto value =
        handle().graph->get(handle().id, std::chrono::nanoseconds::max());
    if constexpr (!std::is_void_v<T>) return detail::decode<T>(value.value());
  }

  /// Whether the task has ended.
  [[nodiscard]] bool ready() const {
    return handle().graph->status(handle().id) > detail::TaskStatus::running;
  }
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds limit) const {
    return handle().graph->wait(handle().id, limit);
  }
  /// Cancels the task, and those that depend on it, unless it has started.
  bool cancel() const {  // NOLINT(modernize-use-nodiscard)
    return handle().graph->cancel(handle().id);
  }
};

/// An object that lives on one worker, until the last copy of this and its last call have gone.
template <class T>
class Actor : public detail::SharedHandle {
 public:
  Actor() = default;
  /// Not for programs.
  Actor(const std::shared_ptr<detail::TaskGraph>& graph, detail::TaskId id,
        const CallOptions& options, bool borrows = false)
      : SharedHandle(graph, id, borrows), options_(options) {}

  /// Gives a Ref of `task(object, arguments...)`. Calls run in the order in which they are made.
  template <class Task, class... Arguments>
  auto call(const Task& task, const Arguments&... arguments) const {  // NOLINT(*-nodiscard)
    using Lambda = detail::GraphLambdaFor<detail::TaskKind::method, T, Task, Arguments...>;
    return Ref<typename Lambda::Result>(
        handle().graph, Lambda::submit(*handle().graph, {.inputs = {handle().id}}, options_,
                                       detail::portable(task), detail::sent(arguments)...));
  }
  /// As in `call<&Model::update>(x)`.
  template <auto kMethod, class... Arguments>
  auto call(const Arguments&... arguments) const {  // NOLINT(modernize-use-nodiscard)
    return call(detail::CallMethod<kMethod>(), arguments...);
  }

 private:
  template <class, class>
  friend struct detail::TaskArgument;

  CallOptions options_;
};

/// A lease's `put`, `task` and `actor`, as one of its tasks has them.
class TaskExecutor {
 public:
  /// Not for programs.
  explicit TaskExecutor(std::shared_ptr<detail::TaskGraph> graph) : graph_(std::move(graph)) {}

  template <class T>
  [[nodiscard]] auto put(const T& value) const {
    using Sent = detail::Sent<T>;
    static_assert(detail::check_result<Sent>());
    const auto put_bytes = [this](std::span<const std::byte> bytes) {
      return Ref<Sent>(graph_, graph_->put(bytes.size(), [&](std::span<std::byte> room) {
        std::copy_n(bytes.data(), bytes.size(), room.data());
      }));
    };
    if constexpr (detail::Run<Sent>) {
      const Sent& run = detail::sent(value);
      return put_bytes(std::as_bytes(std::span(run)));
    } else {
      const std::string bytes =
          detail::encode([&](detail::Writer& out) { detail::put_all(out, detail::sent(value)); });
      return put_bytes(std::as_bytes(std::span(bytes)));
    }
  }

  template <class Task, class... Arguments>
    requires(!std::same_as<Task, CallOptions>)
  auto task(const Task& task, const Arguments&... arguments) const {  // NOLINT(*-nodiscard)
    return this->task(CallOptions{.repeatable = true}, task, arguments...);
  }
  template <class Task, class... Arguments>
  auto task(const CallOptions& options, const Task& task,  // NOLINT(modernize-use-nodiscard)
            const Arguments&... arguments) const {
    using Lambda = detail::GraphLambdaFor<detail::TaskKind::task, void, Task, Arguments...>;
    return Ref<typename Lambda::Result>(
        graph_,
        Lambda::submit(*graph_, {}, options, detail::portable(task), detail::sent(arguments)...));
  }

  template <class T, class... Arguments>
  [[nodiscard]] Actor<T> actor(const Arguments&... arguments) const {
    using Make = detail::MakeActor<T>;
    using Lambda = detail::GraphLambdaFor<detail::TaskKind::actor, T, Make, Arguments...>;
    const CallOptions options{.repeatable = true};
    return {graph_, Lambda::submit(*graph_, {}, options, Make(), detail::sent(arguments)...),
            options};
  }

 private:
  std::shared_ptr<detail::TaskGraph> graph_;
};

/// In a task: makes tasks of the same lease. While the task waits for one, its worker runs others.
inline TaskExecutor current_executor() { return TaskExecutor(detail::GraphAccess::current()); }

template <class T>
auto Lease::put(const T& value) const {
  return TaskExecutor(detail::GraphAccess::graph(*this)).put(value);
}

template <class... Arguments>
auto Lease::task(const Arguments&... arguments) const {
  return TaskExecutor(detail::GraphAccess::graph_of_lambdas(*this)).task(arguments...);
}

template <class Task, class... Arguments>
auto Lease::task(const CallOptions& options, const Task& task,
                 const Arguments&... arguments) const {
  return TaskExecutor(detail::GraphAccess::graph_of_lambdas(*this))
      .task(options, task, arguments...);
}

template <class T, class... Arguments>
auto Lease::actor(const Arguments&... arguments) const {
  return TaskExecutor(detail::GraphAccess::graph_of_lambdas(*this)).actor<T>(arguments...);
}

}  // namespace fallow
