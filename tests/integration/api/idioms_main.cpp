#include <fallow/client.hpp>

#include "tests/support/support.hpp"

// These tests run under `fallow local`, once for each transport, and are their own workers' code.
int main(int argc, char** argv) {
  fallow::serve_if_worker();
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
