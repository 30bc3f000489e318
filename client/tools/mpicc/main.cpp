// fallow-mpicc, and with FALLOW_IS_CXX fallow-mpicxx.
#include <csignal>

#include "client/tools/mpicc/compiler.hpp"
#include "common/base/fail.hpp"

int main(int argc, char** argv) {
  using namespace fallow;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.empty() || arguments == std::vector<std::string>{"--help"}) {
    fmt::print(
        "Compiles {} to a Wasm module, with clang's options.\n\n"
        "  {} -O2 app.{} -o app.wasm             An MPI program: mpirun fallow-wasm app.wasm\n"
        "  {} -O2 -shared text.{} -o text.wasm   Functions: fallow invoke text.wasm NAME\n\n"
        "It runs $CLANG, or else the newest clang in PATH.\n",
        FALLOW_IS_CXX ? "C++" : "C", program_invocation_short_name, FALLOW_IS_CXX ? "cpp" : "c",
        program_invocation_short_name, FALLOW_IS_CXX ? "cpp" : "c");
    return arguments.empty() ? 2 : 0;
  }
  (void)std::signal(SIGCHLD, SIG_DFL);
  try {
    return mpicc::compile(arguments, FALLOW_IS_CXX);
  } catch (const std::exception& failure) {
    notice(failure.what());
    return 1;
  }
}
