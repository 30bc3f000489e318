#pragma once

#include <algorithm>
#include <fallow/detail/core.hpp>

// Waiting for many calls, of any kind and of any leases. Their errors come from their own `get()`.
namespace fallow {
namespace detail {

template <class Range>
concept Calls = std::ranges::input_range<Range> &&
                std::derived_from<std::ranges::range_value_t<Range>, CallHandle>;

}  // namespace detail

/// The place of a call that has ended, or nothing at the limit. A call stays ended, so replace or
/// remove it; one that is empty, as `{}` is, does not count.
template <detail::Calls Range>
std::optional<std::size_t> wait_any(const Range& calls, std::chrono::nanoseconds limit) {
  std::vector<detail::AsyncCall*> async_calls;
  for (const detail::CallHandle& call : calls)
    async_calls.push_back(detail::CallAccess::async_call(call));
  return detail::CallAccess::wait_any(async_calls, limit);
}

template <detail::Calls Range>
std::size_t wait_any(const Range& calls) {
  return wait_any(calls, std::chrono::nanoseconds::max()).value();
}

/// Returns whether all have ended by the limit.
template <detail::Calls Range>
bool wait_all(const Range& calls,
              std::chrono::nanoseconds limit = std::chrono::nanoseconds::max()) {
  const auto start = std::chrono::steady_clock::now();
  const std::chrono::nanoseconds timeout = std::max(limit, std::chrono::nanoseconds(0));
  return std::ranges::all_of(calls, [&](const detail::CallHandle& call) {
    return call.wait_for(timeout - (std::chrono::steady_clock::now() - start));
  });
}

}  // namespace fallow
