#include <fstream>

#include "tests/fuzz/targets.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

/// Each file in finds/ once crashed the target that its name begins with.
TEST(FuzzFinds, EachIsHarmless) {
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(FALLOW_TESTS "/fuzz/finds")) {
    const std::string name = entry.path().filename();
    std::ostringstream input;
    input << std::ifstream(entry.path(), std::ios::binary).rdbuf();
    EXPECT_NO_THROW(fuzz::run(fuzz::targets().at(name.substr(0, name.find('-'))), input.str()))
        << name;
    ++count;
  }
  EXPECT_GT(count, 0U);
}

}  // namespace
}  // namespace fallow::test
