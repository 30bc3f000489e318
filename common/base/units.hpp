#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/clock.hpp"

namespace fallow {

using Bytes = std::uint64_t;

inline constexpr Bytes kKiB = 1024;
inline constexpr Bytes kMiB = 1024 * kKiB;
inline constexpr Bytes kGiB = 1024 * kMiB;

/// Reads "4G", "4 GiB", "1.5gb" or "512B". As in Slurm, every unit is a power of 1024.
/// A bare number other than 0 is refused: Slurm would read it as MiB, most tools as bytes.
Bytes parse_bytes(std::string_view text);

/// Reads "200us", "90s", "1h30m", or Slurm's "12:00:00" and "1-12:00:00".
/// A bare number other than 0 is refused: Slurm would read it as minutes, most tools as seconds.
Duration parse_duration(std::string_view text);

/// Reads a whole number from `least` to `most`.
int parse_number(std::string_view text, int least, int most);

std::string format_bytes(Bytes bytes);
std::string format_duration(Duration duration);

}  // namespace fallow
