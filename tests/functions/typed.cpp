// Functions with typed arguments.
#include "typed.hpp"

#include <fallow/typed.hpp>
#include <numeric>

namespace {

std::string repeat(const std::string& text, int times) {
  if (times < 0) throw std::domain_error("less than no times");
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

}  // namespace

FALLOW_TYPED_FUNCTION(repeat, repeat)
FALLOW_TYPED_FUNCTION(sum, [](std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
})
FALLOW_TYPED_FUNCTION(scale, [](double factor, std::span<double> values) {
  for (double& value : values) value *= factor;
})
FALLOW_TYPED_FUNCTION(rename, [](fallow::test::Sample sample, std::string_view name) {
  sample.name = name;
  return sample;
})
