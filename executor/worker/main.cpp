#include <fcntl.h>

#include <cstdio>

#include "common/runtime/worker.hpp"
#include "common/wire/control.hpp"

int main(int argc, char** /*argv*/) {
  if (argc > 1 || fcntl(fallow::wire::kControlFd, F_GETFD) < 0) {
    (void)std::fputs("fallow-worker: only fallow-executor starts this program\n", stderr);
    return 2;
  }
  return fallow::runtime::run_worker(fallow::wire::kControlFd);
}
