#pragma once

#include <fallow/function.h>

#include <cstddef>

namespace fallow::group {

/// An operator on values of one type.
class Operator {
 public:
  /// Throws unless the two go together.
  Operator(int type, const fallow_op& op);

  [[nodiscard]] std::size_t value_bytes() const { return value_bytes_; }
  [[nodiscard]] bool is_built_in() const { return kernel_ != nullptr; }

  /// `out` may be `left` or `right`. If it is `left`, a user's operator spoils `right`.
  void apply(const std::byte* left, const std::byte* right, std::byte* out,
             std::size_t count) const;

  using Kernel = void (*)(const void* left, const void* right, void* out, std::size_t count);

 private:
  Kernel kernel_ = nullptr;
  fallow_op op_;
  std::size_t value_bytes_;
};

}  // namespace fallow::group
