#pragma once

#include <fallow/task.hpp>

// Lease::parallel_for.
namespace fallow {
namespace detail {

/// The indices from `first` to before `last`, of a parallel_for.
template <class Index, class Body, class Value, class Reduce>
struct IndexRange {
  Body body;
  Reduce reduce;

  template <class... Arguments>
  Value operator()(Index first, Index last, const Arguments&... arguments) {
    Value value = body(Index(first), arguments...);
    while (++first < last) value = reduce(std::move(value), body(Index(first), arguments...));
    return value;
  }
};

/// Whether a Value can hold what a loop's body gives: a sum of doubles must not start from `0`.
template <class Part, class Value>
constexpr bool check_part() {
  constexpr bool kFits = [] {
    if constexpr (std::is_arithmetic_v<Part> && std::is_arithmetic_v<Value>) {
      return std::same_as<Part, bool> || std::same_as<std::common_type_t<Part, Value>, Value>;
    } else {
      return std::convertible_to<Part, Value>;
    }
  }();
  static_assert(kFits,
                "fallow: `initial` must have the type that the loop's body returns: write 0.0 for "
                "a double, and 0L for a long");
  return kFits;
}

template <class Index, class Task, class Value, class Reduce, class... Arguments>
Value fold(const Lease& lease, const LoopOptions& options, Index first, Index last,
           const Task& range, Value total, const Reduce& reduce, const Arguments&... arguments) {
  using Part = LambdaCall<Task, Index, Index, Arguments...>;
  // The cuts do not depend on the workers, so neither does a sum of floating-point numbers.
  const std::size_t count = static_cast<std::size_t>(last) - static_cast<std::size_t>(first);
  const std::size_t grain = options.grain > 0 ? options.grain : (count - 1) / 1024 + 1;
  const auto at = [&](std::size_t offset) {
    return static_cast<Index>(static_cast<std::size_t>(first) + offset);
  };
  const auto write = [&](InputWriter& writer, std::size_t part) {
    const std::size_t offset = part * grain;
    Part::write(writer, range, at(offset), at(offset + std::min(grain, count - offset)),
                arguments...);
  };
  for (const auto& part : make_map<typename Part::Result>(
           Part::on(lease, {}), {true, options.timeout, options.retries, options.repeatable},
           std::views::iota(std::size_t{0}, (count - 1) / grain + 1), write)) {
    if constexpr (std::same_as<typename Part::Result, Value>)
      total = reduce(std::move(total), part.get());
  }
  return total;
}

}  // namespace detail

template <std::integral First, std::integral Last, class Body, class Value, class Reduce,
          class... Arguments>
Value Lease::parallel_for(First first, Last last, const Body& body, Value initial,
                          const Reduce& reduce, const Arguments&... arguments) const {
  return parallel_for(LoopOptions(), first, last, body, std::move(initial), reduce, arguments...);
}

template <std::integral First, std::integral Last, class Body, class Value, class Reduce,
          class... Arguments>
Value Lease::parallel_for(const LoopOptions& options, First first, Last last, const Body& body,
                          Value initial, const Reduce& reduce,
                          const Arguments&... arguments) const {
  static_assert(!(detail::holds<detail::Sent<Arguments>, detail::IsWritableSpan>() || ...),
                "fallow: calls on different nodes cannot write to one span. Make it a span of "
                "const values, or map over its parts");
  using Index = std::common_type_t<First, Last, int>;
  using Part =
      std::invoke_result_t<detail::Portable<Body>&, Index, const detail::Sent<Arguments>&...>;
  if constexpr (detail::check_part<std::remove_cvref_t<Part>, Value>()) {
    if (std::cmp_greater_equal(+first, +last)) return initial;
    if (!std::in_range<Index>(+first))
      throw Error(ErrorCode::invalid_argument,
                  "a parallel_for goes from a negative index to an unsigned one. Make both signed");
    using IndexRange =
        detail::IndexRange<Index, detail::Portable<Body>, Value, detail::Portable<Reduce>>;
    return detail::fold(*this, options, static_cast<Index>(first), static_cast<Index>(last),
                        IndexRange{detail::portable(body), detail::portable(reduce)},
                        std::move(initial), reduce, detail::sent(arguments)...);
  } else {
    return initial;
  }
}

}  // namespace fallow
