#include <fcntl.h>

#include <cstdio>

#include "common/wire/control.hpp"
#include "common/worker/worker.hpp"
#include "executor/cache/sandbox_paths.hpp"
#include "executor/worker/enter.hpp"
#include "executor/worker/program.hpp"
#include "executor/worker/sandboxed_launch.hpp"
#include "executor/worker/wrapper.hpp"

int main(int argc, char** argv) {
  using namespace fallow;
  const auto inside = executor::SandboxedLaunch::from_arguments({argv + 1, argv + argc});
  if ((argc > 1 && !inside) || fcntl(wire::kControlFd, F_GETFD) < 0) {
    (void)std::fputs("fallow-worker: only fallow-executor starts this program\n", stderr);
    return 2;
  }
  worker::SandboxHooks hooks{.enter = executor::enter_sandbox, .wrap = executor::restart_under};
  hooks.launch = [&](wire::Load order, const Fd& code, const Fd& page) {
    executor::launch_program(std::move(order), code, page, inside.has_value());
  };
  if (!executor::take_was_restarted() && inside) {
    inside->await_parent();
    hooks.settle = [&] { inside->settle(); };
  }
  if (inside) {
    hooks.image = inside->image;
    if (!inside->code.empty()) hooks.library = inside->code + "/" + executor::kLibraryName;
  }
  return worker::run_worker(wire::kControlFd, hooks);
}
