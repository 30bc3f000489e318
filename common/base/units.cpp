#include "common/base/units.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow {
namespace {

struct Unit {
  std::string_view names;
  double scale;
};

constexpr std::array kByteUnits{Unit{"b byte bytes", 1},     Unit{"k kb ki kib", 0x1p10},
                                Unit{"m mb mi mib", 0x1p20}, Unit{"g gb gi gib", 0x1p30},
                                Unit{"t tb ti tib", 0x1p40}, Unit{"p pb pi pib", 0x1p50}};

constexpr double kSecond = 1e9;
constexpr std::array kTimeUnits{Unit{"ns", 1},
                                Unit{"us \u00b5s \u03bcs", 1e3},
                                Unit{"ms", 1e6},
                                Unit{"s sec secs second seconds", kSecond},
                                Unit{"m min mins minute minutes", 60 * kSecond},
                                Unit{"h hr hrs hour hours", 3600 * kSecond},
                                Unit{"d day days", 86400 * kSecond}};

constexpr std::string_view kNumeric = "0123456789.";

std::optional<double> read_number(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  if (text.empty() || text.find_first_not_of(kNumeric) != std::string_view::npos) return {};
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return {};
  return value;
}

std::optional<double> scale_of(std::string_view name, std::span<const Unit> units) {
  for (const Unit& unit : units) {
    for (const std::string& known : split(unit.names, ' ')) {
      if (known == name) return unit.scale;
    }
  }
  return {};
}

/// Adds up terms such as "1h 30m".
std::optional<double> read_terms(std::string_view text, std::span<const Unit> units, int most) {
  if (read_number(text) == 0.0) return 0.0;
  double total = 0;
  for (int term = 0; term < most; ++term) {
    const std::size_t digits = std::min(text.find_first_not_of(kNumeric), text.size());
    const std::size_t end = std::min(text.find_first_of(kNumeric, digits), text.size());
    const auto number = read_number(text.substr(0, digits));
    const auto scale = scale_of(trim(text.substr(digits, end - digits)), units);
    if (!number || !scale) return {};
    total += *number * *scale;
    text.remove_prefix(end);
    if (text.empty()) return total;
  }
  return {};
}

/// Slurm's forms: MM:SS, HH:MM:SS, D-HH, D-HH:MM and D-HH:MM:SS.
std::optional<double> read_slurm_time(std::string_view text) {
  const std::size_t dash = text.find('-');
  const bool has_days = dash != std::string_view::npos;
  const auto days = has_days ? read_number(text.substr(0, dash)) : 0.0;
  const auto fields = split(has_days ? text.substr(dash + 1) : text, ':');
  if (!days || fields.size() > 3) return {};
  double seconds = *days * 86400;
  double scale = has_days || fields.size() == 3 ? 3600 : 60;
  for (const std::string& field : fields) {
    const auto number = read_number(field);
    if (!number) return {};
    seconds += *number * scale;
    scale /= 60;
  }
  return seconds * kSecond;
}

std::string scaled(double value, std::string_view unit) {
  return fmt::format("{} {}", std::round(value * 10) / 10, unit);
}

}  // namespace

Bytes parse_bytes(std::string_view text) {
  const auto bytes = read_terms(lower(trim(text)), kByteUnits, 1);
  if (!bytes || *bytes > 0x1p60) {
    fail(ErrorCode::invalid_argument,
         "{} is not a size: write a number with a unit, such as \"512M\" or \"4 GiB\"",
         quote(text));
  }
  return static_cast<Bytes>(*bytes);
}

Duration parse_duration(std::string_view text) {
  const std::string clean = lower(trim(text));
  const auto nanoseconds = clean.find_first_of(":-") == std::string::npos
                               ? read_terms(clean, kTimeUnits, kTimeUnits.size())
                               : read_slurm_time(clean);
  if (!nanoseconds || *nanoseconds > static_cast<double>(kForever.count())) {
    fail(ErrorCode::invalid_argument,
         "{} is not a duration: write a number with a unit, such as \"90s\" or \"10m\", or "
         "\"1-12:00:00\"",
         quote(text));
  }
  return Duration(std::llround(*nanoseconds));
}

int parse_number(std::string_view text, int least, int most) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end || value < least || value > most) {
    fail(ErrorCode::invalid_argument, "expected a whole number from {} to {}, not {}", least, most,
         quote(text));
  }
  return value;
}

std::string format_bytes(Bytes bytes) {
  if (bytes < kKiB) return counted(bytes, "byte");
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB", "TiB"}) {
    value /= 1024;
    if (value < 1024) return scaled(value, unit);
  }
  return scaled(value / 1024, "PiB");
}

std::string format_duration(Duration duration) {
  const auto count = static_cast<double>(duration.count());
  if (duration == 0s) return "0 s";
  if (duration < 1us) return scaled(count, "ns");
  if (duration < 1ms) return scaled(count / 1e3, "us");
  if (duration < 1s) return scaled(count / 1e6, "ms");
  if (duration < 2min) return scaled(count / kSecond, "s");
  if (duration < 2h) return scaled(count / (60 * kSecond), "min");
  return scaled(count / (3600 * kSecond), "h");
}

}  // namespace fallow
