#include "benchmarks/report.hpp"
#include "common/base/command_line.hpp"
#include "common/base/text.hpp"
#include "common/transport/rendezvous.hpp"

namespace fallow::bench {
namespace {

struct Arguments {
  std::string transport = "auto";
  Duration length = 2s;
  bool json = false;
};

int run(const Arguments& arguments) {
  const bool is_chosen = arguments.transport != "auto";
  const Client client;
  Report report;
  for (const std::string& transport :
       is_chosen ? std::vector{arguments.transport} : split("shm,verbs,fabric", ',')) {
    try {
      std::ranges::move(measure_latency(client, transport, arguments.length),
                        std::back_inserter(report.results));
    } catch (const Error& error) {
      if (is_chosen || error.code() != ErrorCode::no_transport) throw;
      report.skipped[transport] = error.what();
    }
  }
  fmt::print("{}", arguments.json ? report.as_json() : report.as_table());
  return report.results.empty() ? 1 : 0;
}

void declare(const CommandLine& program, Arguments& arguments) {
  const CommandLine line = program.subcommand("latency", "Time a call beside the bare transport");
  line.option(
      "--transport", "NAME",
      [&](const std::string& text) { arguments.transport = lower(transport::check_choice(text)); },
      "shm, verbs, fabric or fabric:PROVIDER (default: each that works)");
  line.option(
      "--time", "T", [&](const std::string& text) { arguments.length = parse_duration(text); },
      "How long to measure each case (default: 2s)");
  line.flag("--json", arguments.json, "Print one JSON object");
  line.action([&] { return run(arguments); });
}

}  // namespace
}  // namespace fallow::bench

int main(int argc, char** argv) {
  setenv("GRPC_VERBOSITY", "NONE", 0);
  fallow::bench::Arguments arguments;
  return fallow::CommandLine::main(
      argc, argv, "fallow-bench", "Measures Fallow on this cluster.",
      [&](const auto& line) { fallow::bench::declare(line, arguments); });
}
