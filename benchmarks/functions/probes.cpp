// What the benchmark asks of a worker between measurements.
#include "benchmarks/functions/calls.hpp"
#include "benchmarks/measure/load.hpp"
#include "benchmarks/measure/verbs_counts.hpp"
#include "common/base/capture.hpp"
#include "common/base/text.hpp"

using namespace fallow;
using namespace fallow::bench;

/// Takes the client's host, and replies with lines of "NAME=VALUE".
FALLOW_FUNCTION(describe) {
  Facts facts = describe_machine();
  // On the client's machine, the benchmark's own work would count.
  if (facts["host"] != text_of(call)) facts.merge(describe_load());
  std::string text;
  for (const auto& [name, value] : facts) text += fmt::format("{}={}\n", name, value);
  return reply_with(call, bytes_of(text));
}

/// Takes a command, a word to a line, and replies with what it printed.
FALLOW_FUNCTION(run_tool) {
  return reply_with(call, bytes_of(output_of({split(text_of(call), '\n')}, 2min)));
}

FALLOW_FUNCTION(requests_posted) {
  std::uint64_t count = verbs_requests_posted();
  return reply_with(call, bytes_in(count));
}

FALLOW_FUNCTION(start_counting) {
  (void)call;
  start_counting_instructions();
  return 0;
}

FALLOW_FUNCTION(stop_counting) {
  std::uint64_t count = stop_counting_instructions();
  return reply_with(call, bytes_in(count));
}
