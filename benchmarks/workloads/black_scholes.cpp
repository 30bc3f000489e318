// The prices of European options.
#include <cmath>
#include <numbers>
#include <random>

#include "benchmarks/workloads/workload.hpp"

namespace fallow::bench {
namespace {

struct Option {
  double spot, strike, rate, volatility, years;
};
struct Price {
  double call, put;
};
static_assert(sizeof(Option) == kOptionBytes && sizeof(Price) == kPriceBytes);

Blob make_options() {
  std::vector<Option> options(65536);
  std::mt19937 random(options.size());
  const auto between = [&](double low, double high) {
    return low + (high - low) * static_cast<double>(random()) / 0x1p32;
  };
  for (Option& option : options)
    option = {between(50, 150), between(50, 150), between(0, 0.1), between(0.1, 0.6),
              between(0.1, 3)};
  return blob_of(options);
}

double normal_below(double x) { return 0.5 * std::erfc(-x / std::numbers::sqrt2); }

std::size_t room_for_prices(ByteView input) {
  return input.size() / sizeof(Option) * sizeof(Price);
}

std::size_t price_options(ByteView input, ByteSpan reply) {
  const auto options = values_in<Option>(input);
  const auto prices = room_in<Price>(reply, options.size());
  for (std::size_t i = 0; i < options.size(); ++i) {
    const auto [spot, strike, rate, volatility, years] = options[i];
    const double spread = volatility * std::sqrt(years);
    const double upper = (std::log(spot / strike) + rate * years) / spread + spread / 2;
    const double discounted = strike * std::exp(-rate * years);
    prices[i] = {spot * normal_below(upper) - discounted * normal_below(upper - spread),
                 discounted * normal_below(spread - upper) - spot * normal_below(-upper)};
  }
  return prices.size_bytes();
}

/// The discounted payoff of a call, summed over the outcomes.
double integrate_call(const Option& option) {
  constexpr int kSteps = 4000;
  constexpr double kWidth = 16.0 / kSteps;
  const double spread = option.volatility * std::sqrt(option.years);
  double sum = 0;
  for (int step = 0; step < kSteps; ++step) {
    const double z = -8 + (step + 0.5) * kWidth;
    const double end =
        option.spot * std::exp(option.rate * option.years + spread * (z - spread / 2));
    sum += std::max(end - option.strike, 0.0) * std::exp(-z * z / 2);
  }
  return sum * kWidth / std::sqrt(2 * std::numbers::pi) * std::exp(-option.rate * option.years);
}

bool are_prices_right(ByteView input, ByteView reply) {
  const auto options = values_in<Option>(input);
  const auto prices = values_in<Price>(reply);
  bool is_right = reply.size() == room_for_prices(input);
  for (std::size_t i = 0; i < options.size() && is_right; ++i) {
    const Option& option = options[i];
    const double parity = option.spot - option.strike * std::exp(-option.rate * option.years);
    is_right = std::abs(prices[i].call - prices[i].put - parity) < 1e-9 &&
               (i % 1024 != 0 || std::abs(prices[i].call - integrate_call(option)) < 1e-3);
  }
  return is_right;
}

}  // namespace

const Workload kBlackScholes{"black_scholes", make_options, room_for_prices, price_options,
                             are_prices_right};

}  // namespace fallow::bench
