#include "common/net/packet_socket.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(PacketSocket, MessagesOfAnyLengthArriveWithTheirDescriptors) {
  auto [one, other] = PacketSocket::pair();
  for (const std::size_t size :
       {std::size_t{0}, PacketSocket::kLongestInline, PacketSocket::kLongestInline + 1}) {
    const Fd file = make_memfd("test", "abc");
    ASSERT_TRUE(one.send(std::string(size, 'x'), std::array{file.get()}));
    const Packet packet = other.try_receive(1 << 20).value();
    EXPECT_EQ(packet.data, std::string(size, 'x'));
    ASSERT_EQ(packet.fds.size(), 1U);
    EXPECT_EQ(file_size(packet.fds[0].get()), 3U);
  }
}

TEST(PacketSocket, AnUntrustedPeerCannotSendALongMessage) {
  auto pair = PacketSocket::pair();
  pair.first.send(std::string(PacketSocket::kLongestInline + 1, 'x'));
  EXPECT_FAILS(pair.second.try_receive(), protocol, "too long");
}

TEST(PacketSocket, APeersLastWordsComeBeforeItsEnd) {
  auto [one, other] = PacketSocket::pair();
  other.send("unread");
  one.send("bye");
  one = {};
  EXPECT_EQ(other.try_receive().value().data, "bye");
  EXPECT_FALSE(other.try_receive());
  EXPECT_TRUE(other.closed());
  EXPECT_FALSE(other.send("anyone?"));
}

}  // namespace
}  // namespace fallow::test
