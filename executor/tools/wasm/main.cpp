// fallow-wasm: runs a Wasm program, on the site's MPI if it uses that.
#include <csignal>

#include "common/cli/command_line.hpp"
#include "common/image/mounts.hpp"
#include "executor/tools/wasm/program.hpp"

namespace {

/// How many of the words are ours. Those after the module's name are the module's.
int count_own(int argc, char** argv) {
  for (int next = 1; next < argc; ++next) {
    const std::string_view word = argv[next];
    if (word == "--complete") break;
    if (!word.starts_with('-')) return next + 1;
    if (word == "--mount" || word == "--memory") ++next;
  }
  return argc;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace fallow;
  (void)std::signal(SIGCHLD, SIG_DFL);
  const int own = count_own(argc, argv);
  wasm::Wasi::Setting setting{{argv + own - 1, argv + argc}, current_environment(), {}};
  Bytes memory = 4 * kGiB;
  return CommandLine::main(
      own, argv, "fallow-wasm", "Run a Wasm program, alone or under mpirun or srun.",
      [&](const CommandLine& line) {
        line.option("MODULE", "", setting.arguments.front(),
                    "Made by fallow-mpicc or fallow-mpicxx. Its own arguments follow it");
        line.repeated(
            "--mount", "PATH[:TARGET][:ro]",
            [&](const std::string& text) { setting.folders.push_back(image::parse_mount(text)); },
            "Let it use this folder; `--mount .` for the current one. It sees no other files");
        line.option("--memory", "SIZE", into(memory, parse_bytes),
                    "The most that it may have (default: 4G, which is all that it can)");
        line.footer(
            "It is compiled once for each node, with wasm2c (or $WASM2C), cc (or $CC) and mpicc "
            "(or $MPICC),\ninto /var/tmp/fallow-wasm-UID (or $FALLOW_WASM_CACHE).");
        line.action([&] { return executor::run_program(setting, memory); });
      });
}
