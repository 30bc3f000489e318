// Frames over real sockets whose buffers are so small that every write is cut short.
#include <sys/socket.h>

#include <deque>
#include <random>

#include "common/net/tcp_socket.hpp"
#include "common/transport/registry.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

using transport::tcp::Connection;

class TcpConnection : public testing::Test {
 protected:
  TcpConnection() {
    const Fd listener = listen_tcp(IpAddress::loopback());
    Fd near = begin_connecting(bound_address(listener.get()));
    wait_readable(listener.get(), Clock::now() + 60s);
    const int size = 5000;
    setsockopt(near.get(), SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    sender.emplace(std::move(near));
    receiver.emplace(accept_tcp(listener.get()));
  }

  void exchange_until(const std::function<bool()>& is_done) {
    for (const Time deadline = Clock::now() + 60s; !is_done();) {
      ASSERT_LT(Clock::now(), deadline);
      if (sender) sender->push();
    }
  }
  wire::Head next() {
    const wire::Head* head = nullptr;
    exchange_until([&] { return (head = receiver->next()) != nullptr; });
    return head != nullptr ? *head : wire::Head();
  }
  std::vector<std::byte> payload_of(const wire::Head& head) {
    std::vector<std::byte> bytes(head.size);
    receiver->receive_into(bytes);
    exchange_until([&] { return receiver->pull() == 0; });
    return bytes;
  }

  std::optional<Connection> sender;
  std::optional<Connection> receiver;
};

TEST_F(TcpConnection, AnyMixOfBodiesAndPayloadsArrivesWholeAndInOrder) {
  std::mt19937 random(11);  // NOLINT(cert-*): seeded on purpose.
  std::deque<std::vector<std::byte>> sent;
  std::deque<std::vector<std::byte>> passed_over;
  for (std::uint64_t number = 0, received = 0; received < 400;) {
    if (sent.empty() || random() % 5 < 3) {
      auto& bytes = sent.emplace_back(random() % (std::size_t{2} << random() % 17));
      fill(bytes, number);
      const wire::Head head{.capacity = number};
      const auto slot = static_cast<unsigned>(number++ % 17);
      if (bytes.size() > Connection::kLargestBody || random() % 2 == 0) {
        sender->queue(slot, head, bytes);
      } else {
        sender->send(slot, head, std::vector(bytes));
      }
      continue;
    }
    const wire::Head head = next();
    ASSERT_EQ(head.capacity, received);
    ASSERT_EQ(Connection::slot_of(head), received++ % 17);
    if (!Connection::has_payload(head)) {
      ASSERT_TRUE(std::ranges::equal(receiver->body(), sent.front())) << received;
    } else if (random() % 4 != 0) {
      ASSERT_TRUE(payload_of(head) == sent.front()) << received;
    } else {
      // It is passed over, but the sender may still be reading it.
      passed_over.push_back(std::move(sent.front()));
    }
    sent.pop_front();
  }
}

TEST_F(TcpConnection, AWithdrawnPayloadIsNotReadAgainAndHarmsNoOther) {
  const std::vector<std::byte> kept(300'000, std::byte{2});
  {
    const Mapping freed = Mapping::anonymous(kMiB);
    std::ranges::fill(freed.bytes(), std::byte{1});
    sender->queue(0, {}, freed.bytes(), &freed);
    sender->queue(1, {}, kept, &kept);
    sender->push();
    sender->withdraw(&freed);
  }
  const std::vector<std::byte> first = payload_of(next());
  ASSERT_EQ(first.size(), kMiB);
  EXPECT_TRUE(first.front() == std::byte{1} && first.back() == std::byte{0});
  EXPECT_TRUE(payload_of(next()) == kept);
}

TEST_F(TcpConnection, WithdrawnRoomIsNotWrittenAgain) {
  const std::vector<std::byte> bytes(kMiB, std::byte{1});
  std::vector<std::byte> room(kMiB);
  sender->queue(0, {}, bytes);
  sender->send(1, {.size = 7});
  next();
  receiver->receive_into(room, &room);
  ASSERT_GT(receiver->pull(), 0U);
  receiver->withdraw(&room);
  std::ranges::fill(room, std::byte{0});
  EXPECT_EQ(next().size, 7U);
  EXPECT_TRUE(is_all(room, std::byte{0}));
}

TEST_F(TcpConnection, AWriterStopsWaitingForAPeerThatHasFenced) {
  const std::vector<std::byte> bytes(16 * kMiB);
  sender->queue(0, {}, bytes);
  sender->push();
  receiver->fence();
  try {
    sender->flush();
    sender->await_next();
    ADD_FAILURE() << "a frame came";
  } catch (const transport::LinkBroken& broken) {
    EXPECT_THAT(broken.what(), HasSubstr("TCP"));
  }
}

TEST_F(TcpConnection, ASleeperWakesWhenItCanWriteAgain) {
  const std::vector<std::byte> bytes(kMiB);
  sender->queue(0, {}, bytes);
  ASSERT_TRUE(eventually([&] {
    sender->push();
    return !wait_readable(sender->arm(), Clock::now() + 50ms);
  }));
  EXPECT_TRUE(eventually([&] {
    receiver->next();
    return wait_readable(sender->arm(), Clock::now());
  }));
}

TEST_F(TcpConnection, WhatAPeerSentBeforeItWentIsReadBeforeItsEndIsReported) {
  receiver->send(0, {});  // Left unread, so that the peer's end is a reset.
  ASSERT_TRUE(wait_readable(sender->arm(), Clock::now() + 60s));
  sender->send(3, {.size = 7});
  sender.reset();
  receiver->send(0, {});
  receiver->send(0, {});
  EXPECT_EQ(next().size, 7U);
  EXPECT_FAILS(receiver->await_next(), node_lost, "TCP");
}

TEST_F(TcpConnection, RoomOfAnotherSizeThanThePayloadsIsRefused) {
  std::array<std::byte, 9> bytes{};
  sender->queue(0, {}, bytes);
  next();
  EXPECT_FAILS(receiver->receive_into(std::span(bytes).first(8)), protocol, "wrong size");
}

}  // namespace
}  // namespace fallow::test
