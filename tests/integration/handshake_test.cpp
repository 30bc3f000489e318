// An end whose peer goes while their link is being made stops waiting once it is told to.
#include <future>

#include "common/base/secret.hpp"
#include "common/memory/memory_accessor.hpp"
#include "tests/integration/bare_worker.hpp"

namespace fallow::test {
namespace {

/// Half of what an attempt would wait by itself.
constexpr Duration kTimeout = 10s;

class Handshake : public EveryTransport {
 public:
  /// Over shared memory, an end that goes closes a socket, which the other sees.
  static std::vector<std::string> networks() {
    auto all = transports();
    std::erase(all, "shm");
    return all;
  }

 protected:
  Handshake() { context.secret = random_bytes(wire::kSecretBytes); }

  [[nodiscard]] std::unique_ptr<transport::Listener> listen() const {
    return transport::listen(
        transport(), {environment_variable("RDMA_ADDR").value_or("127.0.0.1"), context.secret});
  }
};

TEST_P(Handshake, ACallerThatLeavesHalfwayInHoldsUpNoListener) {
  // The caller leaves at each point of the handshake in turn.
  for (int looks = 0; looks < 6; ++looks) {
    const auto listener = listen();
    std::optional<transport::AnyLink> accepted;
    const auto let_accept = [&] {
      if (accepted) return;
      const EventFd give_up;
      // It may also throw, if the caller's refusal comes first.
      auto accepting =
          std::async(std::launch::async, [&] { accepted = listener->accept(give_up.get()); });
      (void)accepting.wait_for(50ms);
      give_up.raise();
      EXPECT_EQ(accepting.wait_for(kTimeout), std::future_status::ready) << looks;
    };
    int left = looks;
    const transport::Attempt attempt([&] {
      if (left-- <= 0) return true;
      let_accept();
      return false;
    });
    try {
      transport::dial(transport(), listener->endpoint(), context, attempt);
    } catch (const Error&) {
      let_accept();
    }
  }
}

/// Its memory is reclaimed as soon as it has said where the store listens.
class FleetingLine final : public memory::ClientSignaling {
 public:
  explicit FleetingLine(wire::Dial order) : order_(std::move(order)) {}

  void send(const wire::WorkerSignal& note) override {
    EXPECT_TRUE(std::holds_alternative<wire::LinkRequest>(note));
  }
  std::optional<wire::Dial> take_dial(Duration /*most*/) override {
    return std::exchange(order_, {});
  }
  void check() override {
    if (!order_) fail(ErrorCode::reclaimed, "a job needs it");
  }

 private:
  std::optional<wire::Dial> order_;
};

TEST_P(Handshake, MemoryThatGoesBeforeItsStoreAnswersFailsTheAccess) {
  const auto deaf = listen();
  wire::Dial order;
  order.match.transport = transport();
  order.offer.endpoint = deaf->endpoint();
  order.offer.secret = context.secret;
  FleetingLine line(order);
  memory::MemoryAccessor accessor({kMiB, kMiB}, line, nullptr);
  auto opening = std::async(std::launch::async, [&] { accessor.open(0); });
  EXPECT_EQ(opening.wait_for(kTimeout), std::future_status::ready);
  EXPECT_FAILS(opening.get(), reclaimed, "a job needs it");
}

INSTANTIATE_TEST_SUITE_P(Transport, Handshake, testing::ValuesIn(Handshake::networks()),
                         EveryTransport::label);

}  // namespace
}  // namespace fallow::test
