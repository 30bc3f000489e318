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
    return reinterpret_cast<Pointer>(Core::resolve(location))(
        std::forward<Arguments>(arguments)...);
  }
};

template <class Task>
decltype(auto) portable(const Task& task) {
  using Pointer = std::decay_t<Task>;
  if constexpr (std::is_function_v<std::remove_pointer_t<Pointer>>) {
    return PortableFunction<Pointer>{Core::locate(reinterpret_cast<const void*>(Pointer(task)))};
  } else {
    return (task);
  }
}

/// What an argument travels as.
template <class T>
decltype(auto) sent(const T& argument) {
  if constexpr (std::same_as<std::decay_t<const T>, const char*> || std::same_as<T, char*>) {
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

/// What a task that cannot be sent seems to return, after the error that says why.
struct Unsendable {};

/// One kind of call: a task with these arguments.
template <class Task, class... Arguments>
class Errand {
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
    return Core::task(lease, kEnrolled, options);
  }

  static void write(InputWriter& input, const Task& task, const Arguments&... arguments) {
    if constexpr (kIsSound) input.write(Closure{std::bit_cast<Bytes>(task)}, arguments...);
  }

  static Job* start(const Function& function, Core::Start how, const Task& task,
                    const Arguments&... arguments) {
    InputWriter input(function);
    write(input, task, arguments...);
    return input.start(how);
  }

 private:
  static constexpr bool kIsSound = !std::same_as<Result, Unsendable>;
  using Bytes = std::array<unsigned char, sizeof(Task)>;
  struct Closure {
    Bytes bytes;
  };

  static int entry(fallow_call* call) {
    if constexpr (kIsSound) {
      return answer(call, [](Reader& in) -> Result {
        auto task = std::bit_cast<Task>(take<Closure>(in).bytes);
        return std::apply(task, take_all<Arguments...>(in));
      });
    } else {
      return 0;
    }
  }

  /// Every copy of the program does this before `main`, for each kind of call that it can make.
  static inline const std::size_t kEnrolled = Core::enrol(typeid(Task), entry);
};

template <class Task, class... Arguments>
using ErrandFor = Errand<Portable<Task>, Sent<Arguments>...>;

/// The indices from `first` to before `last`, of a parallel_for.
template <class Index, class Body, class Value, class Reduce>
struct Stretch {
  Body body;
  Reduce reduce;

  template <class... Arguments>
  Value operator()(Index first, Index last, const Arguments&... arguments) {
    auto value = static_cast<Value>(body(Index(first), arguments...));
    while (++first < last) value = reduce(std::move(value), body(Index(first), arguments...));
    return value;
  }
};

}  // namespace detail

template <class Task, class... Arguments>
  requires(!std::same_as<Task, CallOptions>)
auto Lease::submit(const Task& task, const Arguments&... arguments) const {
  return submit(CallOptions(), task, arguments...);
}

template <class Task, class... Arguments>
auto Lease::submit(const CallOptions& options, const Task& task,
                   const Arguments&... arguments) const {
  using Errand = detail::ErrandFor<Task, Arguments...>;
  return Future<typename Errand::Result>(
      Errand::start(Errand::on(*this, options), detail::Core::Start::or_wait,
                    detail::portable(task), detail::sent(arguments)...));
}

template <class Task, class... Arguments>
auto Lease::try_submit(const Task& task, const Arguments&... arguments) const {
  using Errand = detail::ErrandFor<Task, Arguments...>;
  return detail::if_started<typename Errand::Result>(
      Errand::start(Errand::on(*this, {}), detail::Core::Start::or_give_up, detail::portable(task),
                    detail::sent(arguments)...));
}

template <class Task, class... Arguments>
auto Lease::call(const Task& task, const Arguments&... arguments) const {
  using Errand = detail::ErrandFor<Task, Arguments...>;
  const Function function = Errand::on(*this, {});
  detail::InputWriter input(function);
  Errand::write(input, detail::portable(task), detail::sent(arguments)...);
  return input.call<typename Errand::Result>();
}

template <std::ranges::input_range Range, class Task>
auto Lease::map(Range&& inputs, const Task& task, const MapOptions& options) const {
  using Input = std::ranges::range_value_t<Range>;
  using Errand = detail::ErrandFor<Task, Input>;
  static_assert(!std::same_as<Input, Buffer> ||
                    std::is_lvalue_reference_v<std::ranges::range_reference_t<Range>>,
                "fallow: a temporary Buffer would be gone before its call has ended");
  return detail::make_map<typename Errand::Result>(
      Errand::on(*this, {}), options, std::forward<Range>(inputs),
      [task = detail::portable(task)](const Function& function, const Input& input) {
        return Errand::start(function, detail::Core::Start::or_wait, task, detail::sent(input));
      });
}

template <std::integral Index, class Body, class Value, class Reduce, class... Arguments>
Value Lease::parallel_for(std::type_identity_t<Index> first, Index last, const Body& body,
                          Value initial, const Reduce& reduce,
                          const Arguments&... arguments) const {
  return parallel_for<Index>(LoopOptions(), first, last, body, std::move(initial), reduce,
                             arguments...);
}

template <std::integral Index, class Body, class Value, class Reduce, class... Arguments>
Value Lease::parallel_for(const LoopOptions& options, std::type_identity_t<Index> first, Index last,
                          const Body& body, Value initial, const Reduce& reduce,
                          const Arguments&... arguments) const {
  static_assert(!(detail::holds<detail::Sent<Arguments>, detail::IsWritableSpan>() || ...),
                "fallow: calls on different nodes cannot write to one span. Make it a span of "
                "const values, or map over its parts");
  using Stretch = detail::Stretch<Index, detail::Portable<Body>, Value, detail::Portable<Reduce>>;
  using Errand = detail::Errand<Stretch, Index, Index, detail::Sent<Arguments>...>;
  if (first >= last) return initial;

  // The cuts do not depend on the workers, so neither does a sum of floating-point numbers.
  const std::size_t count = static_cast<std::size_t>(last) - static_cast<std::size_t>(first);
  const std::size_t grain = options.grain > 0 ? options.grain : (count - 1) / 1024 + 1;
  const auto at = [&](std::size_t offset) {
    return static_cast<Index>(static_cast<std::size_t>(first) + offset);
  };
  const Stretch stretch{detail::portable(body), detail::portable(reduce)};
  const auto start = [&](const Function& function, std::size_t part) {
    const std::size_t offset = part * grain;
    return Errand::start(function, detail::Core::Start::or_wait, stretch, at(offset),
                         at(offset + std::min(grain, count - offset)), detail::sent(arguments)...);
  };
  for (const auto& part : detail::make_map<typename Errand::Result>(
           Errand::on(*this, {}), {true, options.timeout, options.retries, options.repeatable},
           std::views::iota(std::size_t{0}, (count - 1) / grain + 1), start)) {
    if constexpr (std::same_as<typename Errand::Result, Value>)
      initial = reduce(std::move(initial), part.get());
  }
  return initial;
}

}  // namespace fallow
