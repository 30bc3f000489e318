#pragma once

#include "client/call/batch.hpp"
#include "common/base/text.hpp"

namespace fallow::client {

/// The functions of a lease's code, and how long each has been taking. Thread-safe.
class FunctionTable {
 public:
  /// What a function that has not been timed is taken to cost.
  static constexpr Duration kUnknown = 1s;

  explicit FunctionTable(std::vector<std::string> names)
      : names_(std::move(names)), costs_(names_.size()), runs_(names_.size()) {}

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  /// For where one entry of the code runs many functions. Set it before the first call.
  using Namer = std::function<std::string(std::uint16_t function, ByteView input)>;
  void name_calls_with(Namer namer) { namer_ = std::move(namer); }

  /// For messages.
  [[nodiscard]] std::string name_of(const Call& call) const {
    const ByteView input = call.batch != nullptr ? call.batch->start_of_input() : call.input;
    const std::string found = call.name.empty() && namer_
                                  ? namer_(call.function, input.subspan(call.header_size))
                                  : std::string(call.name);
    const std::string name = quote(found.empty() ? names_[call.function] : found);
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

  /// How many items a batch should have.
  [[nodiscard]] std::size_t batch_size(std::size_t function) const {
    const auto by_time = static_cast<std::size_t>(kBatchTime / cost(function));
    const std::uint32_t run = runs_[function].load(std::memory_order_relaxed);
    return std::clamp<std::size_t>(by_time, 1, run == 0 ? kMostItems : run / kSinglesForAnItem);
  }
  /// An item that fails, or has a large reply, ends its batch at the cost of a round trip. So
  /// batches shrink to the run of ordinary items, and grow slowly.
  void observe_short_run(std::size_t function, std::size_t items) {
    const auto run = static_cast<std::uint32_t>(std::max<std::size_t>(items, 1));
    runs_[function].store(run * kSinglesForAnItem, std::memory_order_relaxed);
  }
  void observe_whole_run(std::size_t function, std::size_t items) {
    const std::uint32_t run = runs_[function].load(std::memory_order_relaxed);
    if (run == 0) return;
    const std::uint32_t longer = run + (items > 1 ? run / 4 : 1);
    runs_[function].store(longer < kMostItems * kSinglesForAnItem ? longer : 0,
                          std::memory_order_relaxed);
  }

 private:
  /// Long enough to hide a frame's cost over TCP, and short enough for several to be out.
  static constexpr Duration kBatchTime = 90us;
  static constexpr std::uint32_t kMostItems = 256;
  static constexpr std::uint32_t kSinglesForAnItem = 64;

  std::vector<std::string> names_;
  std::vector<std::atomic<std::uint32_t>> costs_;
  std::vector<std::atomic<std::uint32_t>> runs_;  ///< In parts of an item, or 0 for no limit.
  Namer namer_;
};

}  // namespace fallow::client
