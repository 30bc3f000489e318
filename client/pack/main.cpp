// `fallow image`. It is a program of its own, so that `fallow` starts without libarchive.
#include <csignal>
#include <cstdlib>

#include "client/pack/commands.hpp"

int main(int argc, char** argv) {
  setenv("GRPC_VERBOSITY", "NONE", 0);
  (void)std::signal(SIGCHLD, SIG_DFL);
  return fallow::CommandLine::main(argc, argv, "fallow image",
                                   "Make images, which each node specialises for itself.",
                                   [](const fallow::CommandLine& line) {
                                     fallow::pack::add_build(line);
                                     fallow::pack::add_discover(line);
                                     fallow::pack::add_inspect(line);
                                     fallow::pack::add_tune(line);
                                     fallow::pack::add_push_and_pull(line);
                                   });
}
