// libFuzzer's entry point. FALLOW_FUZZ names the target.
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const name = std::getenv("FALLOW_FUZZ");
  static const auto target = fallow::fuzz::targets().at(name == nullptr ? "" : name);
  fallow::fuzz::run(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
