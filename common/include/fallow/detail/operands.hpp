#pragma once

#include <bit>
#include <cstddef>
#include <exception>
#include <fallow/detail/running.hpp>
#include <fallow/error.hpp>
#include <ranges>
#include <span>
#include <type_traits>

/// What <fallow/group.hpp> makes of C++ data and operators.
namespace fallow::detail {

inline fallow_call* running_call() {
  if (Running::call != nullptr) return Running::call;
  throw Error(ErrorCode::invalid_argument,
              "no lambda or typed function is running here. In a FALLOW_FUNCTION, pass `call`");
}

inline void check(fallow_call* call, int result) {
  if (result == 0) return;
  const fallow_order why = fallow_detail_ask(call, FALLOW_DETAIL_WHY);
  if (why.in != nullptr)
    throw Error(static_cast<ErrorCode>(why.tag), static_cast<const char*>(why.in));
  if (result == FALLOW_NODE_TOO_OLD)
    throw Error(ErrorCode::version_mismatch, "the node's Fallow is too old for this. Upgrade it");
  throw Error(ErrorCode::invalid_argument, "a forked child has no group, and no attached memory");
}

/// It outlives the expression that it is in.
template <class Data>
concept Lasting = std::is_lvalue_reference_v<Data> || std::ranges::borrowed_range<Data>;

/// A copy of it has values of its own.
template <class Data>
concept Owning = !std::ranges::borrowed_range<Data> && !std::is_pointer_v<Data>;

template <class Data>
auto values(Data& data) {
  if constexpr (std::ranges::contiguous_range<Data&>) {
    return std::span(std::ranges::data(data), std::ranges::size(data));
  } else {
    return std::span(&data, 1);
  }
}

template <class Data>
using ValueOf = typename decltype(values(std::declval<Data&>()))::value_type;

template <class Data>
auto plain_values(Data& data) {
  static_assert(std::is_trivially_copyable_v<ValueOf<Data>> && !std::is_pointer_v<ValueOf<Data>>,
                "fallow: give a plain value, or a vector, array or span of them; and no pointer");
  return values(data);
}

std::span<const std::byte> readable(const auto& data) { return std::as_bytes(plain_values(data)); }
std::span<std::byte> writable(auto& data) { return std::as_writable_bytes(plain_values(data)); }

template <class Value>
constexpr int type_code() {
  if constexpr (std::same_as<Value, float> || std::same_as<Value, double>) {
    return std::same_as<Value, float> ? FALLOW_FLOAT : FALLOW_DOUBLE;
  } else {
    static_assert(std::is_integral_v<Value> && !std::same_as<Value, bool> && sizeof(Value) <= 8,
                  "fallow: FALLOW_SUM and its like are for numbers. Give a lambda instead");
    return FALLOW_INT8 + 2 * std::countr_zero(sizeof(Value)) + (std::is_signed_v<Value> ? 0 : 1);
  }
}

template <class Value>
std::pair<int, fallow_op> operator_for(const fallow_op& op) {
  return {type_code<Value>(), op};
}

template <class Value, std::invocable<const Value&, const Value&> Op>
std::pair<int, fallow_op> operator_for(const Op& op) {
  const fallow_combine combine = [](const void* left, void* right, std::size_t count,
                                    void* context) {
    const Op& given = *reinterpret_cast<const Op*>(context);
    for (std::size_t i = 0; i < count; ++i) {
      Value& result = static_cast<Value*>(right)[i];
      result = static_cast<Value>(given(static_cast<const Value*>(left)[i], result));
    }
  };
  return {FALLOW_RECORD(sizeof(Value)),
          fallow_user_op(combine, const_cast<void*>(reinterpret_cast<const void*>(&op)))};
}

}  // namespace fallow::detail
