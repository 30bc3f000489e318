#pragma once

#include <fallow/map.hpp>

// Lambdas and functions of the caller's own program, run by workers that are copies of it.
namespace fallow {
namespace detail {

template <class Pointer>
struct PortableFunction {
  std::uint64_t location;

  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const -> std::invoke_result_t<Pointer, Arguments...> {
    return reinterpret_cast<Pointer>(ProgramAccess::resolve(location))(
        std::forward<Arguments>(arguments)...);
  }
};

template <class Task>
decltype(auto) portable(const Task& task) {
  using Pointer = std::decay_t<Task>;
  if constexpr (std::is_function_v<std::remove_pointer_t<Pointer>>) {
    return PortableFunction<Pointer>{
        ProgramAccess::locate(reinterpret_cast<const void*>(Pointer(task)))};
  } else {
    return (task);
  }
}

/// What an argument travels as.
template <class T>
decltype(auto) sent(const T& argument) {
  if constexpr (std::same_as<std::remove_extent_t<T>, char> && std::is_array_v<T>) {
    return std::string(argument, std::ranges::find(argument, '\0'));
  } else if constexpr (std::same_as<T, const char*> || std::same_as<T, char*>) {
    if (argument == nullptr) throw Error(ErrorCode::invalid_argument, "a string argument is null");
    return std::string(argument);
  } else if constexpr (std::same_as<T, Buffer>) {
    return std::span<std::byte>(argument);
  } else if constexpr (std::is_array_v<T>) {
    return std::to_array(argument);
  } else {
    return (argument);
  }
}

template <class Task>
using Portable = std::remove_cvref_t<decltype(portable(std::declval<const Task&>()))>;
template <class T>
using Sent = std::remove_cvref_t<decltype(sent(std::declval<const T&>()))>;

/// Refuses a captured pointer, which would point at nothing on a worker.
template <class Task>
void check_captures(const Task& task) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression,cert-arr39-c): it is used only where it divides.
  using Words = std::array<std::uintptr_t, sizeof(Task) / sizeof(std::uintptr_t)>;
  if constexpr (alignof(Task) >= alignof(std::uintptr_t)) {
    // Padding holds whatever was on the stack, so it is cleared, or the task must have none.
#if __has_builtin(__builtin_clear_padding)
    auto copy = std::bit_cast<Task>(task);
    __builtin_clear_padding(std::addressof(copy));
#else
    if (!std::has_unique_object_representations_v<Task>) return;
    const Task& copy = task;
#endif
    // Linux puts stacks, heaps and libraries here, and few numbers that programs use are.
    for (const std::uintptr_t word : std::bit_cast<Words>(copy)) {
      if (word >> 46 != 0 && word >> 48 == 0) [[unlikely]]
        ProgramAccess::check_capture(word);
    }
  }
}

template <class Pointer>
void check_captures(const PortableFunction<Pointer>& /*task*/) {}

/// What a task that cannot be sent seems to return, after the error that says why.
struct Unsendable {};

/// One kind of call: a task with these arguments.
template <class Task, class... Arguments>
class LambdaCall {
  static auto find_result() {
    if constexpr (check_task<Task>() && (check_value<Arguments>() && ...)) {
      static_assert(std::is_invocable_v<Task&, Arguments...>,
                    "fallow: the lambda cannot be called with these arguments. It gets copies, so "
                    "it takes them by value or by const reference; to write, take a std::span");
      if constexpr (std::is_invocable_v<Task&, Arguments...>) {
        using Value = std::remove_cvref_t<std::invoke_result_t<Task&, Arguments...>>;
        return std::type_identity<std::conditional_t<check_result<Value>(), Value, Unsendable>>();
      } else {
        return std::type_identity<Unsendable>();
      }
    } else {
      return std::type_identity<Unsendable>();
    }
  }

 public:
  using Result = typename decltype(find_result())::type;

  static Function on(const Lease& lease, const CallOptions& options) {
    return LeaseAccess::task(lease, kRegistered, options);
  }

  static void write(InputWriter& input, const Task& task, const Arguments&... arguments) {
    if constexpr (kIsSound) {
      check_captures(task);
      if constexpr (!std::is_empty_v<Task>) input.put(std::addressof(task), sizeof task);
      input.write(arguments...);
    }
  }

  static AsyncCall* start(const Function& function, CallAccess::Start how, const Task& task,
                          const Arguments&... arguments) {
    InputWriter input(function);
    write(input, task, arguments...);
    return input.start(how);
  }

 private:
  static constexpr bool kIsSound = !std::same_as<Result, Unsendable>;
  using Bytes = std::array<unsigned char, sizeof(Task)>;

  static int entry(fallow_call* call) {
    if constexpr (kIsSound) {
      return answer(call, [](Reader& in) -> Result {
        auto task = std::bit_cast<Task>(std::is_empty_v<Task> ? Bytes() : take<Bytes>(in));
        return std::apply(task, take_all<Arguments...>(in));
      });
    } else {
      return 0;
    }
  }

  /// Every copy of the program does this before `main`, for each kind of call that it can make.
  static inline const std::size_t kRegistered = ProgramAccess::register_task(typeid(Task), entry);
};

template <class Task, class... Arguments>
using LambdaCallFor = LambdaCall<Portable<Task>, Sent<Arguments>...>;

template <class... Arguments>
constexpr void check_lasting() {
  static_assert(!(std::same_as<std::remove_const_t<Arguments>, Buffer> || ...),
                "fallow: a temporary Buffer would be gone before its call has ended. Name it");
}

}  // namespace detail

template <class Task, class... Arguments>
  requires(!std::same_as<Task, CallOptions>)
auto Lease::submit(const Task& task, Arguments&&... arguments) const {
  return submit(CallOptions(), task, std::forward<Arguments>(arguments)...);
}

template <class Task, class... Arguments>
auto Lease::submit(const CallOptions& options, const Task& task, Arguments&&... arguments) const {
  detail::check_lasting<Arguments...>();
  using LambdaCall = detail::LambdaCallFor<Task, std::remove_cvref_t<Arguments>...>;
  return Future<typename LambdaCall::Result>(
      LambdaCall::start(LambdaCall::on(*this, options), detail::CallAccess::Start::or_wait,
                        detail::portable(task), detail::sent(arguments)...));
}

template <class Task, class... Arguments>
auto Lease::try_submit(const Task& task, Arguments&&... arguments) const {
  detail::check_lasting<Arguments...>();
  using LambdaCall = detail::LambdaCallFor<Task, std::remove_cvref_t<Arguments>...>;
  return detail::if_started<typename LambdaCall::Result>(
      LambdaCall::start(LambdaCall::on(*this, {}), detail::CallAccess::Start::or_give_up,
                        detail::portable(task), detail::sent(arguments)...));
}

template <class Task, class... Arguments>
  requires(!std::same_as<Task, CallOptions>)
auto Lease::call(const Task& task, const Arguments&... arguments) const {
  return call(CallOptions(), task, arguments...);
}

template <class Task, class... Arguments>
auto Lease::call(const CallOptions& options, const Task& task,
                 const Arguments&... arguments) const {
  using LambdaCall = detail::LambdaCallFor<Task, Arguments...>;
  const Function function = LambdaCall::on(*this, options);
  detail::InputWriter input(function);
  LambdaCall::write(input, detail::portable(task), detail::sent(arguments)...);
  return input.call<typename LambdaCall::Result>();
}

template <class Task, class... Arguments>
  requires(!std::same_as<Task, CallOptions>)
auto Lease::call_group(const Task& task, const Arguments&... arguments) const {
  return call_group(CallOptions(), task, arguments...);
}

template <class Task, class... Arguments>
auto Lease::call_group(const CallOptions& options, const Task& task,
                       const Arguments&... arguments) const {
  using LambdaCall = detail::LambdaCallFor<Task, Arguments...>;
  const Function function = LambdaCall::on(*this, options);
  detail::InputWriter input(function);
  LambdaCall::write(input, detail::portable(task), detail::sent(arguments)...);
  return input.call_group<typename LambdaCall::Result>();
}

template <std::ranges::input_range Range, class Task>
auto Lease::map(Range&& inputs, const Task& task, const MapOptions& options) const {
  using Input = std::ranges::range_value_t<Range>;
  using LambdaCall = detail::LambdaCallFor<Task, Input>;
  static_assert(!std::same_as<Input, Buffer> ||
                    std::is_lvalue_reference_v<std::ranges::range_reference_t<Range>>,
                "fallow: a temporary Buffer would be gone before its call has ended");
  return detail::make_map<typename LambdaCall::Result>(
      LambdaCall::on(*this, {}), options, std::forward<Range>(inputs),
      [task = detail::portable(task)](detail::InputWriter& writer, const Input& input) {
        LambdaCall::write(writer, task, detail::sent(input));
      });
}

}  // namespace fallow
