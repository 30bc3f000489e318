#include <algorithm>
#include <cstdlib>
#include <span>

#include "client/cli/commands.hpp"

int main(int argc, char** argv) {
  setenv("GRPC_VERBOSITY", "NONE", 0);  // We report gRPC's failures in our own words.

  // The command that `fallow local` runs is none of the parser's business.
  const std::span words(argv, static_cast<std::size_t>(argc));
  std::vector<std::string> command;
  if (argc > 1 && std::string_view(words[1]) == "local") {
    const auto dashes = std::ranges::find(words, std::string_view("--"));
    if (dashes != words.end() && words[2][0] == '-') command.assign(dashes + 1, words.end());
    argc = static_cast<int>(dashes - words.begin());
    if (argc > 2 && words[2][0] != '-') argc = 2;  // It will say that the dashes are missing.
  }
  return fallow::CommandLine::main(argc, argv, "fallow",
                                   "Call functions on a cluster's idle cores.",
                                   [&](const fallow::CommandLine& line) {
                                     fallow::cli::add_invoke(line);
                                     fallow::cli::add_local(line, command);
                                     fallow::cli::add_listings(line);
                                     fallow::cli::add_operations(line);
                                   });
}
