#pragma once

#include <rapidcheck.h>

#include "tests/support/support.hpp"

namespace fallow::test {

/// Checks a RapidCheck property from a fixed seed.
template <class Property>
void check_property(Property&& property, int cases = 200) {
  rc::detail::TestParams parameters;
  parameters.seed = 20'260'101;
  parameters.maxSuccess = cases;
  const auto result = rc::detail::checkTestable(std::forward<Property>(property),
                                                rc::detail::TestMetadata(), parameters);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << message.str();
}

}  // namespace fallow::test
