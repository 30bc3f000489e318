#include "common/wasm/folders.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/text.hpp"
#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

namespace fs = std::filesystem;

/// The kernel is the judge of where a path leads, and of whether it ever leaves the folder.
TEST(Folders, APathLeadsWhereTheKernelWouldGoUnlessThatLeavesTheFolder) {
  const Folder outside;
  const fs::path root = fs::canonical(outside / "") / "root";
  fs::create_directories(root / "a/b");
  for (const char* file : {"f", "root/f", "root/a/f"}) outside.write(file, "");
  for (const auto& [name, target] : {std::pair("up", ".."),
                                     {"a/up", ".."},
                                     {"a/b/up", "../.."},
                                     {"down", "a/b"},
                                     {"a/down", "b"},
                                     {"loop", "loop"},
                                     {"whole", root.c_str()}})
    fs::create_symlink(target, root / name);
  const Fd start(open(root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const std::vector<std::string> names{"a",  "b",    "f",    "..",    ".",
                                       "up", "down", "loop", "whole", "root"};

  int reached = 0;
  check_property(
      [&] {
        const auto steps = *rc::gen::container<std::vector<std::string>>(
            *rc::gen::inRange<std::size_t>(1, 6), rc::gen::elementOf(names));
        std::error_code error;
        fs::path expected = root;
        bool is_reachable = true;
        for (const std::string& step : steps) {
          expected =
              fs::is_directory(expected) ? fs::canonical(expected / step, error) : fs::path();
          is_reachable =
              is_reachable && step != "whole" && expected.string().starts_with(root.string());
        }
        fs::path found;
        try {
          const wasm::DirEntry place =
              wasm::Folders().find(start.get(), false, join(steps, "/"), true);
          RC_ASSERT(!fs::is_symlink(path_of(place.folder.get()) + "/" + place.name));
          found = fs::canonical(path_of(place.folder.get()) + "/" + place.name, error);
        } catch (const wasm::Errno&) {
          found.clear();
        }
        RC_ASSERT(found.string() == (is_reachable ? expected.string() : ""));
        reached += is_reachable ? 1 : 0;
      },
      2000);
  EXPECT_GT(reached, 100);
}

}  // namespace
}  // namespace fallow::test
