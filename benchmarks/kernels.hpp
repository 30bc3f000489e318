#pragma once

#include <cmath>
#include <fallow/client.hpp>
#include <thread>

#include "benchmarks/measure/pairs.hpp"
#include "common/base/fail.hpp"
#include "common/base/units.hpp"

/// What the measurements of images and of modules share.
namespace fallow::bench {

inline constexpr Duration kLength = 4s;

inline std::string time_text(double nanoseconds) {
  return format_duration(Duration(std::llround(nanoseconds)));
}

inline std::string ratio_text(const Comparison& result) {
  return fmt::format("{:.2f} ({:.2f}-{:.2f})", result.ratio, result.ratio_low, result.ratio_high);
}

/// One of examples/kernels.
struct Kernel {
  const char* name;
  const char* size;

  /// Times a call on `lease`, whose reply must be that of `reference`.
  [[nodiscard]] std::function<double()> timer(const Lease& lease, const Lease& reference) const {
    const double expected = std::stod(std::string(reference.function(name)(size).text()));
    return [this, expected, function = lease.function(name)] {
      Buffer reply;
      const double time = time_once([&] { reply = function(size); });
      if (std::abs(std::stod(std::string(reply.text())) / expected - 1) > 1e-4)
        fail(ErrorCode::function_failed, "{} gave {}, not {}", name, reply.text(), expected);
      return time;
    };
  }
};

inline constexpr std::array kKernels{Kernel{"matmul", "256"}, Kernel{"nbody", "2048"},
                                     Kernel{"heat", "192"}};

/// Times 8-byte calls to a worker that is hot for under 2 ms.
inline std::function<double()> hot_timer(const Lease& lease) {
  return [echo = lease.function("echo")] {
    std::this_thread::sleep_for(2ms);  // Until the other worker has gone to sleep.
    std::array<std::byte, 8> bytes{};
    return time_run({.samples = 200, .group = 16}, [&](std::size_t trips) {
      for (std::size_t trip = 0; trip < trips; ++trip) echo(bytes, bytes);
    });
  };
}

}  // namespace fallow::bench
