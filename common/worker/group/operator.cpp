#include "common/worker/group/operator.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <functional>

#include "common/base/fail.hpp"
#include "common/wire/value_types.hpp"

namespace fallow::group {
namespace {

/// Integers wrap around, which as signed or as promoted ones they may not.
template <class T, class Operation>
T wrapping(T left, T right) {
  if constexpr (std::is_integral_v<T>) {
    using Wide = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
    using Bits = std::make_unsigned_t<T>;
    return static_cast<T>(
        Operation()(Wide{static_cast<Bits>(left)}, Wide{static_cast<Bits>(right)}));
  } else {
    return Operation()(left, right);
  }
}

/// A NaN wins on either side, as it does in a sum.
template <class T>
T least(T left, T right) {
  return right < left || std::isnan(right) ? right : left;
}

template <class T>
T greatest(T left, T right) {
  return left < right || std::isnan(right) ? right : left;
}

/// Through memcpy, since the values need not be aligned.
template <class T, T (*kCombine)(T, T)>
void combine_all(const void* left, const void* right, void* out, std::size_t count) {
  for (std::size_t at = 0; at < count * sizeof(T); at += sizeof(T)) {
    T one;
    T other;
    std::memcpy(&one, static_cast<const std::byte*>(left) + at, sizeof one);
    std::memcpy(&other, static_cast<const std::byte*>(right) + at, sizeof other);
    const T result = kCombine(one, other);
    std::memcpy(static_cast<std::byte*>(out) + at, &result, sizeof result);
  }
}

/// In the order of the operators' codes.
template <class T>
constexpr std::array<Operator::Kernel, 7> kernels_for() {
  std::array<Operator::Kernel, 7> kernels{combine_all<T, wrapping<T, std::plus<>>>,
                                          combine_all<T, wrapping<T, std::multiplies<>>>,
                                          combine_all<T, least<T>>, combine_all<T, greatest<T>>};
  if constexpr (std::is_integral_v<T>) {
    kernels[4] = combine_all<T, wrapping<T, std::bit_and<>>>;
    kernels[5] = combine_all<T, wrapping<T, std::bit_or<>>>;
    kernels[6] = combine_all<T, wrapping<T, std::bit_xor<>>>;
  }
  return kernels;
}

constexpr std::array kKernels{kernels_for<std::int8_t>(),  kernels_for<std::uint8_t>(),
                              kernels_for<std::int16_t>(), kernels_for<std::uint16_t>(),
                              kernels_for<std::int32_t>(), kernels_for<std::uint32_t>(),
                              kernels_for<std::int64_t>(), kernels_for<std::uint64_t>(),
                              kernels_for<float>(),        kernels_for<double>()};

}  // namespace

Operator::Operator(int type, const fallow_op& op) : op_(op), value_bytes_(bytes_of_type(type)) {
  if (value_bytes_ == 0)
    fail(ErrorCode::invalid_argument, "{} is no type. Give FALLOW_DOUBLE or its like", type);
  if (op.code < 0 || op.code > 7 || (op.code == 0 && op.combine == nullptr))
    fail(ErrorCode::invalid_argument, "that is no operator. Give FALLOW_SUM or its like");
  if (op.code == 0) return;
  if (type > FALLOW_RECORD(0))
    fail(ErrorCode::invalid_argument, "records need an operator of your own");
  kernel_ = kKernels[static_cast<std::size_t>(type - 1)][static_cast<std::size_t>(op.code - 1)];
  if (kernel_ == nullptr) fail(ErrorCode::invalid_argument, "and, or and xor are for integers");
}

void Operator::apply(const std::byte* left, const std::byte* right, std::byte* out,
                     std::size_t count) const {
  if (count == 0) return;
  if (kernel_ != nullptr) return kernel_(left, right, out, count);
  std::byte* result = out == left ? const_cast<std::byte*>(right) : out;
  if (result != right) std::memcpy(result, right, count * value_bytes_);
  try {
    op_.combine(left, result, count, op_.context);
  } catch (const std::exception& failure) {
    fail(ErrorCode::function_threw, "its operator threw: {}", failure.what());
  }
  if (result != out) std::memcpy(out, result, count * value_bytes_);
}

}  // namespace fallow::group
