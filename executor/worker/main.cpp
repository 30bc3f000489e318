#include <fcntl.h>

#include <cstdio>

#include "common/wire/control.hpp"
#include "common/worker/worker.hpp"
#include "executor/cache/places.hpp"
#include "executor/worker/enter.hpp"
#include "executor/worker/inside.hpp"
#include "executor/worker/program.hpp"

int main(int argc, char** argv) {
  using namespace fallow;
  const auto inside = executor::Inside::from_arguments({argv + 1, argv + argc});
  if ((argc > 1 && !inside) || fcntl(wire::kControlFd, F_GETFD) < 0) {
    (void)std::fputs("fallow-worker: only fallow-executor starts this program\n", stderr);
    return 2;
  }
  worker::Surroundings surroundings{.enter = executor::enter_sandbox};
  surroundings.launch = [&](wire::Load order, const Fd& code, const Fd& page) {
    executor::launch_program(std::move(order), code, page, inside.has_value());
  };
  if (inside) {
    inside->await_parent();
    surroundings.settle = [&] { inside->settle(); };
    surroundings.image = inside->image;
    if (!inside->code.empty()) surroundings.library = inside->code + "/" + executor::kLibraryName;
  }
  return worker::run_worker(wire::kControlFd, surroundings);
}
