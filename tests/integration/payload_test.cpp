// Every byte arrives, whatever its size and wherever it lies.
#include <random>
#include <set>

#include "client/call/staging.hpp"
#include "tests/integration/bare_worker.hpp"

namespace fallow::test {
namespace {

class Payloads : public EveryTransport {
 protected:
  /// Each size at which a payload takes another path, with its neighbours.
  static std::set<std::size_t> thresholds() {
    std::set<std::size_t> edges{1,
                                4,
                                8,
                                sizeof(wire::Reference),
                                wire::kTinyBytes,
                                transport::Arena::kLargestSmallBlock,
                                transport::Arena::kGranule};
    // Inline and inject limits, and ofi_rxm's eager ones, which count the head.
    for (const std::size_t frame : {128U, 256U, 512U, 1024U, 16384U})
      edges.insert(frame - wire::kHeadBytes);
    for (const transport::RingLayout& layout : transport::kRingLayouts) {
      edges.insert({layout.body_bytes(), layout.chunk_bytes(), 2 * layout.chunk_bytes()});
    }
    std::set<std::size_t> sizes;
    for (const std::size_t edge : edges) sizes.insert({edge - 1, edge, edge + 1});
    return sizes;
  }

  /// Also checks that nothing is written past the reply.
  void expect_inverted(ByteSpan input_room, ByteSpan output_room, std::size_t size,
                       std::size_t capacity) {
    constexpr std::byte kUntouched{0x5a};
    fill(input_room.first(size), ++seed_);
    const ByteSpan beyond = output_room.subspan(size, 64);
    std::ranges::fill(beyond, kUntouched);
    ASSERT_EQ(call("invert", input_room.first(size), output_room.first(capacity)), size);
    ASSERT_TRUE(is_inverted(output_room.first(size), seed_)) << size << " bytes into " << capacity;
    ASSERT_TRUE(is_all(beyond, kUntouched)) << size << " bytes into " << capacity;
  }

  void expect_any_size(std::size_t size) {
    std::string input(size, '\0');
    fill(std::as_writable_bytes(std::span(input)), ++seed_);
    const std::string reply = call("invert", input);
    ASSERT_EQ(reply.size(), size);
    ASSERT_TRUE(is_inverted(bytes_of(reply), seed_)) << size;
  }

  static bool counts_up(ByteView bytes) {
    std::size_t i = 0;
    return std::ranges::all_of(bytes, [&](std::byte byte) { return byte == std::byte(i++ % 251); });
  }

 private:
  std::uint64_t seed_ = 0;
};

TEST_P(Payloads, SizesOnEachSideOfEveryThresholdArriveWhole) {
  add_worker();
  constexpr std::size_t kRoom = kMiB + 4096;
  const transport::Block in = arena->allocate(kRoom);
  const transport::Block out = arena->allocate(kRoom);
  std::vector<std::byte> heap(2 * kRoom);
  const std::array<ByteSpan, 3> inputs{
      ByteSpan(in.data(), kRoom), {in.data() + 3, kRoom - 3}, {heap.data() + 1, kRoom - 1}};
  const std::array<ByteSpan, 3> outputs{
      ByteSpan(out.data(), kRoom), {out.data() + 5, kRoom - 5}, {heap.data() + kRoom, kRoom}};
  for (const std::size_t size : thresholds()) {
    for (std::size_t i = 0; i < 3; ++i) {
      expect_inverted(inputs.at(i), outputs.at(i), size, size);
      expect_inverted(inputs.at(i), outputs.at((i + 1) % 3), size, size + 1000);
    }
    expect_inverted(inputs[0], outputs[0], size, kRoom);
    expect_any_size(size);
  }
}

TEST_P(Payloads, ThoseTooLargeToStageArriveWhole) {
  add_worker();
  constexpr std::size_t kEdge = client::Staging::kLargestKept;
  const Mapping in = Mapping::anonymous(kEdge + kKiB);
  const Mapping out = Mapping::anonymous(kEdge + kKiB);
  for (const std::size_t size : {kEdge, kEdge + 1})
    expect_inverted(in.bytes(), out.bytes(), size, size);
}

TEST_P(Payloads, AReplyKeepsItsContentsAsItGrowsAndShrinks) {
  add_worker();
  const transport::Block block = arena->allocate(kMiB);
  std::vector<std::byte> heap(kMiB);
  for (const std::string sizes :
       {"1 32 33 4096 4097 70000 900000", "900000 10", "5000 0", "100 5000 40", "20 100 3"}) {
    const std::size_t last = std::stoul(sizes.substr(sizes.rfind(' ')));
    const std::string reply = call("grow", sizes);
    EXPECT_TRUE(reply.size() == last && counts_up(bytes_of(reply))) << sizes;
    for (const ByteSpan output : {ByteSpan(block.data(), kMiB), ByteSpan(heap)}) {
      std::ranges::fill(output, std::byte{0xff});
      ASSERT_EQ(call("grow", bytes_of(sizes), output), last);
      EXPECT_TRUE(counts_up(output.first(last))) << sizes;
    }
  }
}

TEST_P(Payloads, InputAndOutputMayBeTheSameMemory) {
  add_worker();
  const transport::Block block = arena->allocate(kMiB);
  for (const std::size_t size : {8U, 1000U, 500'000U}) {
    fill({block.data(), size}, size);
    call("invert", {block.data(), size}, {block.data() + 16, size});
    EXPECT_TRUE(is_inverted({block.data() + 16, size}, size)) << size;
  }
}

TEST_P(Payloads, AReplyThatIsTooLargeNamesBothSizes) {
  add_worker();
  std::vector<std::byte> output(100'000);
  for (const std::size_t room : {0U, 10U, 1000U, 100'000U}) {
    const std::string wanted = std::to_string(room + 2);
    EXPECT_FAILS(call("grow", bytes_of(wanted), std::span(output).first(room)), reply_too_large,
                 "reply of " + wanted + " bytes", fmt::format("holds {} bytes", room));
  }
  EXPECT_EQ(call("echo", "still there"), "still there");
}

TEST_P(Payloads, DifferentOnesInFlightAtOnceStayApart) {
  add_worker();
  add_worker();
  struct Item {
    transport::Block block;
    std::vector<std::byte> heap;
    ByteSpan output;
    std::unique_ptr<client::Call> call;
  };
  std::mt19937 random(7);  // NOLINT(cert-*): seeded on purpose.
  std::vector<Item> items(400);
  for (std::size_t i = 0; i < items.size(); ++i) {
    Item& item = items[i];
    const std::size_t size = random() % (std::size_t{2} << random() % 17);
    item.block = arena->allocate(size);
    item.heap.resize(size);
    ByteSpan input(item.block.data(), size);
    item.output = item.heap;
    if (i % 2 == 0) std::swap(input, item.output);
    fill(input, i);
    item.call = submit("invert", input, item.output);
  }
  for (std::size_t i = items.size(); i-- > 0;) {
    EXPECT_EQ(finish(*items[i].call), items[i].output.size());
    EXPECT_TRUE(is_inverted(items[i].output, i)) << "call " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Transport, Payloads, testing::ValuesIn(EveryTransport::transports()),
                         EveryTransport::label);

}  // namespace
}  // namespace fallow::test
