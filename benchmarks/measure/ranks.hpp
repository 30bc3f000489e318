#pragma once

#include "benchmarks/measure/pairs.hpp"
#include "benchmarks/measure/payload.hpp"

/// What two ranks time. Fallow's and MPI's use this same code.
namespace fallow::bench {

struct Drill {
  enum class Kind {
    touched_ping_pong,  ///< As a call that touches every byte.
    ping_pong,
    allreduce,  ///< A sum of doubles.
  };

  Kind kind{};
  std::size_t bytes = 0;
  std::size_t samples = 0;
  std::size_t group = 1;
};

/// `Ranks` has send(bytes), receive(bytes) and sum(in, out, count), each with the other rank.
template <class Ranks>
Run run_drill(const Drill& drill, int rank, const Ranks& ranks) {
  // They last from run to run, as a solver's arrays would.
  static std::vector<double> ours;
  static std::vector<double> theirs;
  const std::size_t count = (drill.bytes + sizeof(double) - 1) / sizeof(double);
  ours.assign(count, rank + 1);
  theirs.assign(count, 0);
  const ByteSpan out = std::as_writable_bytes(std::span(ours)).first(drill.bytes);
  const ByteSpan in = std::as_writable_bytes(std::span(theirs)).first(drill.bytes);
  const bool touches = drill.kind == Drill::Kind::touched_ping_pong;
  std::uint8_t stamp = 0;
  const auto once = [&] {
    if (drill.kind == Drill::Kind::allreduce) return ranks.sum(ours.data(), theirs.data(), count);
    if (rank == 1) ranks.receive(in);
    if (touches) rank == 0 ? write_request(out, ++stamp) : write_reply(in, out);
    ranks.send(out);
    if (rank == 0) ranks.receive(in);
    if (touches && rank == 0) read_reply(in, stamp);
  };
  const Pace pace{.samples = drill.samples, .group = drill.group};
  Run run;
  if (rank == 0) {
    run = sample_run(pace, [&](std::size_t trips) {
      for (; trips > 0; --trips) once();
    });
  }
  for (std::size_t left = rank == 0 ? 0 : pace.groups() * pace.group; left > 0; --left) once();
  const int expected = drill.kind == Drill::Kind::allreduce ? 3 : 2 - rank;
  if (!touches && std::ranges::count(theirs, expected) != std::ssize(theirs))
    fail(ErrorCode::protocol, "rank {} got wrong values", rank);
  return run;
}

}  // namespace fallow::bench
