#pragma once

#include "client/call/call.hpp"
#include "common/base/text.hpp"

namespace fallow::client {

/// The functions of a lease's code, and how long each has been taking. Thread-safe.
class FunctionTable {
 public:
  /// What a function that has not been timed is taken to cost.
  static constexpr Duration kUnknown = 1s;

  explicit FunctionTable(std::vector<std::string> names)
      : names_(std::move(names)), costs_(names_.size()) {}

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  /// For messages.
  [[nodiscard]] std::string name_of(const Call& call) const {
    const std::string name = quote(names_[call.function]);
    return call.is_of_group() ? fmt::format("rank {} of {}", call.position.rank, name) : name;
  }

  [[nodiscard]] Duration cost(std::size_t function) const {
    const std::uint32_t known = costs_[function].load(std::memory_order_relaxed);
    return known == 0 ? kUnknown : Duration(known);
  }

  /// Rises at once and falls slowly, so that a function with some long calls counts as long.
  void observe(std::size_t function, std::uint32_t nanoseconds) {
    const std::uint32_t old = costs_[function].load(std::memory_order_relaxed);
    costs_[function].store(std::max({nanoseconds, old - old / 8, 1U}), std::memory_order_relaxed);
  }

 private:
  std::vector<std::string> names_;
  std::vector<std::atomic<std::uint32_t>> costs_;
};

}  // namespace fallow::client
