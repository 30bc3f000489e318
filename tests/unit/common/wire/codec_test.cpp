#include "common/wire/codec.hpp"

#include "common/wire/control.hpp"
#include "common/wire/frame.hpp"
#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

TEST(Codec, AMessageSurvivesTheWireButNoPrefixOfItDoes) {
  check_property([](const std::vector<std::string>& functions, const std::string& init) {
    const std::string bytes =
        wire::encode(wire::Order(wire::Load{"p", wire::Abi::rfaas, functions, init, 5ms, "s"}));
    const auto load = std::get<wire::Load>(wire::decode<wire::Order>(bytes + "a later field"));
    RC_ASSERT(load.functions == functions && load.init == init && load.hot_for == 5ms);
    const std::size_t cut = *rc::gen::inRange<std::size_t>(0, bytes.size());
    RC_ASSERT_THROWS_AS(wire::decode<wire::Order>(bytes.substr(0, cut)), Error);
  });
}

TEST(Codec, AClaimedLengthIsNotBelieved) {
  EXPECT_FAILS(wire::decode<std::vector<std::string>>("\xff\xff\xff\xff"), protocol);
  EXPECT_FAILS(wire::decode<std::string>("\xff\xff\xff\x7f"
                                         "abc"),
               protocol);
  EXPECT_FAILS(wire::decode<wire::Report>("\x09"), protocol);
}

TEST(Frame, ATinyCopyMovesExactlyItsBytes) {
  std::array<std::byte, wire::kTinyBytes> from{};
  fill(from, 1);
  for (std::size_t size = 0; size <= from.size(); ++size) {
    std::array<std::byte, wire::kTinyBytes + 1> to{};
    wire::copy_tiny(to.data(), from.data(), size);
    EXPECT_TRUE(std::ranges::equal(std::span(to).first(size), std::span(from).first(size)));
    EXPECT_TRUE(is_all(std::span(to).subspan(size), std::byte{0}));
  }
}

}  // namespace
}  // namespace fallow::test
