#pragma once

#include <fallow/lease.hpp>
#include <fallow/state.hpp>

/// What a client gets from its user's agent, which starts when it is first needed.
namespace fallow {

/// Calls a function that `fallow deploy` has named. The name may start with @.
FALLOW_API std::string invoke(std::string_view name, std::string_view input = {});

namespace detail {

FALLOW_API int use_state_through_agent(fallow_state_order* order) noexcept;

template <std::convertible_to<std::string_view> Name>
struct StateOfClient<Name> {
  static constexpr UseState kUse = use_state_through_agent;
};

}  // namespace detail
}  // namespace fallow
