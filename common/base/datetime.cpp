#include "common/base/datetime.hpp"

#include <array>
#include <ctime>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow {
namespace {

std::optional<std::int64_t> read_date(const std::string& text) {
  for (const char* format :
       {"%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dt%H:%M", "%Y-%m-%dt%H:%M:%S"}) {
    tm fields{};
    fields.tm_isdst = -1;
    const char* end = strptime(text.c_str(), format, &fields);
    if (end == nullptr || *end != '\0' || fields.tm_year < 70) continue;
    const int day = fields.tm_mday;
    const time_t moment = mktime(&fields);
    // mktime turns the 31st of February into March.
    if (fields.tm_mday == day) return moment;
  }
  return {};
}

}  // namespace

std::int64_t unix_milliseconds() {
  return std::chrono::system_clock::now().time_since_epoch() / 1ms;
}

Time time_at(std::int64_t unix_seconds) {
  const std::int64_t most = kForever / 1s;
  return Clock::now() +
         1ms * (std::clamp(unix_seconds, -most, 2 * most) * 1000 - unix_milliseconds());
}

std::string format_utc(std::int64_t unix_ms) {
  const time_t seconds = unix_ms / 1000;
  tm fields{};
  std::array<char, 64> text{};
  if (gmtime_r(&seconds, &fields) == nullptr) fail_errno("read a time");
  (void)strftime(text.data(), text.size(), "%FT%T", &fields);
  return fmt::format("{}.{:03}Z", text.data(), unix_ms % 1000);
}

std::int64_t parse_moment(const std::string& text, std::int64_t now) {
  const std::string clean = lower(trim(text));
  if (clean == "now") return now;
  if (clean == "today") {
    const time_t seconds = now;
    tm fields{};
    if (localtime_r(&seconds, &fields) == nullptr) fail_errno("read the date");
    fields.tm_hour = fields.tm_min = fields.tm_sec = 0;
    fields.tm_isdst = -1;
    return mktime(&fields);
  }
  if (const auto moment = read_date(clean)) return *moment;
  try {
    // Slurm's forms of a duration look too much like a month, or a time of day.
    if (clean.find_first_of("-:") == std::string::npos) return now - parse_duration(clean) / 1s;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the message below covers it.
  }
  fail(ErrorCode::invalid_argument,
       "{} is not a time: write 2026-01-31, \"2026-01-31 12:00\", today, or 7d for a week ago",
       quote(text));
}

}  // namespace fallow
