#pragma once

#include <cstdint>
#include <string>

#include "common/base/clock.hpp"

/// Wall-clock time, for records. Deadlines use Clock.
namespace fallow {

std::int64_t unix_milliseconds();
/// The moment on our own clock, of one in seconds since 1970.
Time time_at(std::int64_t unix_seconds);

/// "2026-01-31T12:00:00.000Z".
std::string format_utc(std::int64_t unix_ms);

/// Reads "2026-01-31" or "2026-01-31 12:00[:00]" in local time, "today", "now", or a duration
/// before `now` such as "7d". Both are seconds since 1970.
std::int64_t parse_moment(const std::string& text, std::int64_t now);

}  // namespace fallow
