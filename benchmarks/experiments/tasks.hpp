#pragma once

#include "benchmarks/functions/calls.hpp"
#include "benchmarks/functions/churn.hpp"
#include "benchmarks/measure/pairs.hpp"

namespace fallow::bench {

/// A call of `churn` that takes about so long on this machine.
class TimedCall {
 public:
  explicit TimedCall(Duration length) {
    rounds_ =
        static_cast<std::uint64_t>(static_cast<double>(rounds_) *
                                   static_cast<double>(length.count()) / quantile(run_here(), 0.5));
    state_ = churn(rounds_);
  }

  [[nodiscard]] ByteView input() const { return std::as_bytes(std::span(&rounds_, 1)); }

  /// Returns how long the function took.
  double check(ByteView reply) const {
    const auto churned = value_in<Churned>(reply);
    if (churned.state != state_) fail(ErrorCode::protocol, "a task gave a wrong result");
    return static_cast<double>(churned.nanoseconds);
  }

  [[nodiscard]] Run run_here() const {
    volatile std::uint64_t unknown = rounds_;
    [[maybe_unused]] volatile std::uint64_t kept = 0;
    return sample_run({.samples = 9}, [&](std::size_t /*one*/) { kept = churn(unknown); });
  }

 private:
  std::uint64_t rounds_ = 100'000;
  std::uint64_t state_ = 0;
};

}  // namespace fallow::bench
