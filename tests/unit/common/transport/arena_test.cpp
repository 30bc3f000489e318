#include "common/transport/arena.hpp"

#include <sys/stat.h>

#include "common/transport/mr_cache.hpp"
#include "common/transport/registry.hpp"
#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

using transport::Arena;
using transport::Block;

TEST(Arena, BlocksAreAlignedApartAndFoundAtTheirPlaceInTheFile) {
  check_property(
      [] {
        const auto arena = std::make_shared<Arena>();
        std::map<std::byte*, Block> blocks;
        for (const int step : *rc::gen::container<std::vector<int>>(
                 rc::gen::resize(100, rc::gen::inRange(-12, 29)))) {
          if (step < 0) {
            if (!blocks.empty())
              blocks.erase(std::next(blocks.begin(), -step % std::ssize(blocks)));
            continue;
          }
          const std::size_t size =
              (std::size_t{1} << step) + static_cast<std::size_t>(step % 3) - 1;
          Block block = arena->allocate(size);
          RC_ASSERT(block.size() >= size &&
                    reinterpret_cast<std::uintptr_t>(block.data()) % 64 == 0);
          const transport::Pool* pool = arena->find({block.data(), block.size()});
          RC_ASSERT(pool != nullptr);
          *block.data() = std::byte(step + 1);
          std::byte in_file{};
          const auto offset =
              static_cast<off_t>(pool->file_offset) + (block.data() - pool->bytes.data());
          RC_ASSERT(pread(arena->fd(), &in_file, 1, offset) == 1 && in_file == *block.data());
          RC_ASSERT(blocks.emplace(block.data(), std::move(block)).second);
        }
        const std::byte* end = nullptr;
        for (const auto& [start, block] : blocks)
          RC_ASSERT(std::exchange(end, start + block.size()) <= start);
      },
      60);
}

TEST(Arena, OtherMemoryIsNotMistakenForItsOwn) {
  const auto arena = std::make_shared<Arena>();
  const Block block = arena->allocate(kMiB);
  const std::vector<std::byte> heap(100);
  EXPECT_EQ(arena->find(heap), nullptr);
  EXPECT_EQ(arena->find({block.data() + 1, kMiB}), nullptr);
  EXPECT_FAILS(arena->allocate(65 * kGiB), limit_exceeded, "65 GiB", "64 GiB");
}

TEST(Arena, ALargeBlockGivesBackItsPagesAndItsRegistration) {
  struct Counted : transport::Region {
    explicit Counted(std::shared_ptr<int> token) : held(std::move(token)) {}
    std::shared_ptr<int> held;
  };
  const auto token = std::make_shared<int>();
  const auto arena = std::make_shared<Arena>();
  transport::MrCache mr_cache(arena, [&](ByteSpan) { return std::make_unique<Counted>(token); });
  {
    const Block block = arena->allocate(Arena::kMostCached + 1);
    fill({block.data(), kMiB}, 1);
    for (int i = 0; i < 2; ++i) mr_cache.region_of(*arena->find({block.data(), 1}));
    EXPECT_EQ(token.use_count(), 2);
  }
  struct stat status{};
  ASSERT_EQ(fstat(arena->fd(), &status), 0);
  EXPECT_EQ(status.st_blocks, 0);
  EXPECT_EQ(token.use_count(), 1);
}

TEST(Arena, LargeBlocksLieWhereHugePagesCanBeMapped) {
  const auto arena = std::make_shared<Arena>();
  std::vector<Block> blocks;
  for (const Bytes size : {5 * kMiB, 17 * kMiB + 1, 4 * kMiB}) {
    const Block& block = blocks.emplace_back(arena->allocate(size));
    const std::size_t offset = arena->find({block.data(), 1})->file_offset;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block.data()) % (2 * kMiB), offset % (2 * kMiB));
    EXPECT_EQ(std::count(block.data(), block.data() + size, std::byte{0}), size);
  }
}

TEST(LockedMemory, ChannelsShrinkToFitTheLimit) {
  EXPECT_EQ(transport::level_within({}, 1000), 0);
  EXPECT_EQ(transport::level_within(8 * kMiB, 4), 0);
  EXPECT_EQ(transport::level_within(64 * kKiB, 1), 2);
  EXPECT_EQ(transport::level_within(64 * kKiB, 100), transport::kTightest);
}

TEST(TransportChoice, ANameStandsForItsProvidersBestFirst) {
  EXPECT_THAT(transport::expand_choice("auto"),
              ElementsAre("shm", "verbs", "fabric:cxi", "fabric:efa", "fabric:verbs", "tcp",
                          "fabric:net", "fabric:tcp"));
  EXPECT_THAT(transport::expand_choice("tcp"), ElementsAre("tcp"));
  EXPECT_THAT(transport::expand_choice("Verbs"), ElementsAre("verbs"));
  EXPECT_THAT(transport::expand_choice("fabric"),
              ElementsAre("fabric:cxi", "fabric:efa", "fabric:verbs", "fabric:net", "fabric:tcp"));
  EXPECT_FAILS(transport::expand_choice("rdma"), invalid_argument, "shm, verbs, fabric");
}

}  // namespace
}  // namespace fallow::test
