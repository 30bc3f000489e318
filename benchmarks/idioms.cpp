// Typed calls beside raw ones, and the memory of a long map. docs/performance.md has the method.
#include <fallow/client.h>
#include <fmt/core.h>

#include <fallow/client.hpp>
#include <fstream>
#include <thread>

#include "benchmarks/measure/pairs.hpp"
#include "common/base/fail.hpp"
#include "common/cli/table.hpp"

namespace fallow::bench {
namespace {

constexpr Duration kLength = 4s;
constexpr Duration kHotFor = 500us;
constexpr Duration kDefaultHotFor = 10ms;

template <class Trip>
std::function<double()> timer(Trip trip) {
  return [trip] {
    std::this_thread::sleep_for(2ms);  // Until the other worker has gone to sleep.
    return time_run({.samples = 200, .group = 16}, [&](std::size_t trips) {
      for (std::uint64_t value = 0; value < trips; ++value) {
        if (trip(value) != value) fail(ErrorCode::protocol, "a call gave a wrong result");
      }
    });
  };
}

void measure_calls(const Lease& own, const Lease& library, const fallow_function* from_c) {
  const auto bytes = [](std::uint64_t& value) {
    return std::as_writable_bytes(std::span(&value, 1));
  };
  const Function echo = library.function("echo");
  const auto raw_call = timer([&](std::uint64_t value) {
    std::uint64_t reply = 0;
    echo(bytes(value), bytes(reply));
    return reply;
  });
  const auto raw_submit = timer([&](std::uint64_t value) {
    std::uint64_t reply = 0;
    echo.submit(bytes(value), bytes(reply)).get();
    return reply;
  });

  Table table({"8 BYTES EACH WAY", ">TYPED", ">RAW", ">RATIO", "QUARTILES"});
  const auto add = [&](const char* name, const auto& trip, const std::function<double()>& raw) {
    const Comparison result = compare(kLength, timer(trip), raw);
    table.add({name, fmt::format("{:.0f} ns", result.nanoseconds),
               fmt::format("{:.0f} ns", result.baseline_nanoseconds),
               fmt::format("{:.2f}", result.ratio),
               fmt::format("{:.2f} to {:.2f}", result.ratio_low, result.ratio_high)});
  };
  const auto submit = [&](std::uint64_t value) { return own.submit([=] { return value; }).get(); };
  add("a library's function, typed", library.function<std::uint64_t(std::uint64_t)>("echo"),
      raw_call);
  const auto invoke = [&](std::uint64_t value) {
    std::uint64_t reply = 0;
    fallow_invoke(from_c, &value, sizeof value, &reply, sizeof reply, nullptr);
    return reply;
  };
  add("fallow_invoke, from C", invoke, [&] {
    std::this_thread::sleep_for(kDefaultHotFor);
    return raw_call();
  });
  add(
      "call(lambda)", [&](std::uint64_t value) { return own.call([=] { return value; }); },
      raw_call);
  add("submit(lambda).get(), to a raw submit", submit, raw_submit);
  add("submit(lambda).get(), to a raw call", submit, raw_call);
  fmt::print("{}\n", table.text());
}

double peak_mebibytes() {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word && (word != "VmHWM:" || !(status >> kibibytes));) {
  }
  return kibibytes / 1024;
}

void measure_map(const Lease& own) {
  Table table({">ITEMS", "RESULTS", ">AN ITEM", ">PEAK MEMORY", ">TO THE FIRST"});
  double first = 0;
  for (const std::uint64_t count : {100'000U, 1'000'000U, 10'000'000U}) {
    for (const bool in_order : {true, false}) {
      std::ofstream("/proc/self/clear_refs") << 5;  // Resets the peak.
      const Time start = Clock::now();
      std::uint64_t sum = 0;
      const auto twice = [](std::uint64_t item) { return 2 * item; };
      for (const auto& outcome :
           own.map(std::views::iota(std::uint64_t{0}, count), twice, {in_order}))
        sum += outcome.get();
      if (sum != count * (count - 1)) fail(ErrorCode::protocol, "a map gave a wrong result");
      const Duration each = (Clock::now() - start) / count;
      const double peak = peak_mebibytes();
      if (first == 0) first = peak;
      table.add({std::to_string(count), in_order ? "in order" : "as they finish",
                 fmt::format("{} ns", each.count()), fmt::format("{:.1f} MiB", peak),
                 fmt::format("{:.2f}", peak / first)});
    }
  }
  fmt::print("{}\n", table.text());
}

}  // namespace
}  // namespace fallow::bench

/// Takes the path of bench.so.
int main(int argc, char** argv) {
  using namespace fallow;
  serve_if_worker();
  try {
    if (argc != 2) fail(ErrorCode::invalid_argument, "usage: idioms bench.so");
    const Client client;
    const Lease own = client.lease({.hot_for = bench::kHotFor});
    bench::measure_map(own);
    fallow_lease_options options{};
    options.code = argv[1];
    fallow_lease* lease = nullptr;
    const fallow_function* echo = nullptr;
    if (fallow_lease_open(&options, &lease) != 0 ||
        fallow_lease_function(lease, "echo", nullptr, &echo) != 0)
      fail(ErrorCode::system, "{}", fallow_last_error());
    bench::measure_calls(own, client.lease({.code = argv[1], .hot_for = bench::kHotFor}), echo);
    fallow_lease_close(lease);
    return 0;
  } catch (const std::exception& failure) {
    notice(failure.what());
    return 1;
  }
}
