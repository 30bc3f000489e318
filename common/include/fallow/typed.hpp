#pragma once

// Write a function of a library with typed arguments. Header only: it links to nothing.
#include <fallow/checkpoint.hpp>
#include <fallow/detail/codec.hpp>
#include <fallow/group.hpp>
#include <fallow/state.hpp>

namespace fallow::detail {

template <class Result, class... Arguments, class Callable>
int answer_typed(fallow_call* call, std::function<Result(Arguments...)>* /*signature*/,
                 const Callable& callable) {
  using Value = std::remove_cvref_t<Result>;
  constexpr bool kWritesInVain = ((std::is_lvalue_reference_v<Arguments> &&
                                   !std::is_const_v<std::remove_reference_t<Arguments>>) ||
                                  ...);
  static_assert(!kWritesInVain,
                "fallow: the caller would not see a change made through a reference. Return the "
                "value, or take a std::span");
  if constexpr (!kWritesInVain && check_result<Value>() &&
                (check_value<std::remove_cvref_t<Arguments>>() && ...)) {
    return answer(call, [&](Reader& in) -> Value {
      if constexpr (kIsBareSpan<std::remove_cvref_t<Arguments>...>) {
        const std::tuple span{take_rest<std::remove_cvref_t<Arguments>>(in)...};
        in.finish();
        return std::apply(callable, span);
      } else {
        return std::apply(callable, take_all<std::remove_cvref_t<Arguments>...>(in));
      }
    });
  } else {
    return 0;
  }
}

template <class Callable>
int answer_typed(fallow_call* call, const Callable& callable) {
  return answer_typed(call, static_cast<decltype(std::function(callable))*>(nullptr), callable);
}

}  // namespace fallow::detail

/// Exports a function, or a lambda, for `lease.function<Signature>(name)`.
#define FALLOW_TYPED_FUNCTION(name, ...) \
  FALLOW_FUNCTION(name) { return ::fallow::detail::answer_typed(call, __VA_ARGS__); }
