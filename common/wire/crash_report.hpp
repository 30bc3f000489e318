#pragma once

#include <algorithm>
#include <array>
#include <string_view>

/// What a worker that prints a backtrace and the executor that picks it out both know.
namespace fallow::wire {

inline constexpr std::string_view kBacktraceHeading = "Backtrace, innermost call first:";

/// Whether a frame, as text, is one of the templates between a worker and the user's function.
inline bool is_plumbing(std::string_view frame) {
  constexpr std::array kParts{"/include/fallow/", "/bits/invoke.h", "fallow::detail::",
                              "std::__invoke",    "__apply_impl",   "std::apply<"};
  const auto has = [&](const char* part) { return frame.find(part) != std::string_view::npos; };
  return std::ranges::any_of(kParts, has) || (has("/tuple:") && has("apply"));
}

}  // namespace fallow::wire
