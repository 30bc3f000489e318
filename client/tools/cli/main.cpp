#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <span>

#include "client/agent/submission.hpp"
#include "client/tools/cli/commands.hpp"

int main(int argc, char** argv) {
  setenv("GRPC_VERBOSITY", "NONE", 0);  // We report gRPC's failures in our own words.

  // The command that `fallow local`, `up`, `pilot` or `run` runs is none of the parser's business.
  const std::span words(argv, static_cast<std::size_t>(argc));
  std::vector<std::string> command;
  const std::string_view first = argc > 1 ? words[1] : "";
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  if (first == fallow::agent::kRunStoredCalls) return fallow::cli::run_stored_calls();
  if (first == "serve" || (first == "--complete" && argc > 3 && arguments[1] == "serve"))
    return fallow::cli::become("fallow-agent", arguments);
  if (first == "image") return fallow::cli::become("fallow-image", {argv + 2, argv + argc});
  if (first == "--complete" && argc > 3 && std::string_view(words[2]) == "image") {
    std::swap(words[1], words[2]);
    return fallow::cli::become("fallow-image", {argv + 2, argv + argc});
  }
  if (first == "state" && argc > 2 && arguments[1] == "lock") {
    const auto dashes = std::ranges::find(words, std::string_view("--"));
    if (dashes != words.end()) command.assign(dashes + 1, words.end());
    argc = static_cast<int>(dashes - words.begin());
  }
  if (first == "local" || first == "up" || first == "pilot" || first == "run") {
    (void)std::signal(SIGCHLD, SIG_DFL);
    const auto dashes = std::ranges::find(words, std::string_view("--"));
    if (dashes != words.end() && words[2][0] == '-') command.assign(dashes + 1, words.end());
    argc = static_cast<int>(dashes - words.begin());
    // It will say that the dashes are missing.
    if (argc > 2 && words[2][0] != '-' && first != "pilot") argc = 2;
  }
  return fallow::CommandLine::main(
      argc, argv, "fallow", "Call functions on a cluster's idle cores.",
      [&](const fallow::CommandLine& line) {
        fallow::cli::add_invoke(line);
        if (first == "invoke") return;  // The others would add a sixth to a named function's call.
        fallow::cli::add_map(line, arguments);
        fallow::cli::add_run(line, arguments, command);
        fallow::cli::add_batch_commands(line);
        fallow::cli::add_function_commands(line);
        fallow::cli::add_state_commands(line, command);
        fallow::cli::add_agent_commands(line);
        (void)line.subcommand("image", "Build, inspect, tune, push and pull images");
        fallow::cli::add_local(line, command);
        fallow::cli::add_up(line, command);
        fallow::cli::add_pilot(line, command);
        fallow::cli::add_listings(line);
        fallow::cli::add_usage(line);
        fallow::cli::add_doctor(line);
        fallow::cli::add_operations(line);
      });
}
