// What every transport promises, seen from the client's end of a link to a real worker.
#include <future>

#include "common/base/secret.hpp"
#include "tests/integration/bare_worker.hpp"

namespace fallow::test {
namespace {

/// Reads memory that a provider's thread may be writing.
__attribute__((no_sanitize("thread"))) std::byte peek(const volatile std::byte* memory) {
  return *memory;
}

class Contract : public EveryTransport {
 protected:
  /// Runs `body` on the link, whichever type it has.
  template <class Body>
  void with_link(const BareWorker& worker, const Body& body) {
    std::visit([&](auto link) { body(*link); }, dial(worker));
  }

  void send_call(auto& link, unsigned slot, const std::string& function, ByteView input) {
    std::ranges::copy(input, link.outbox(slot));
    wire::Head& head = link.compose(slot);
    head.kind = wire::Kind::call;
    head.function = number_of(function);
    head.flags = wire::kInBody;
    head.size = input.size();
    head.capacity = link.layout().body_bytes();
    link.send(slot, input.size());
  }

  static wire::Head receive(auto& link, unsigned slot) {
    const Time deadline = Clock::now() + 60s;
    while (link.poll(slot) == nullptr) {
      if (Clock::now() > deadline) fail(ErrorCode::timed_out, "no frame came");
      link.sleep(slot, 60s);
    }
    const wire::Head head = *link.poll(slot);
    link.consume(slot);
    return head;
  }

  /// The worker dies of a frame that `spoil` has altered, and runs nothing.
  void expect_refused(const std::function<void(wire::Head&)>& spoil) {
    BareWorker& worker = start_worker();
    with_link(worker, [&](auto& link) {
      wire::Head& head = link.compose(0);
      head.kind = wire::Kind::call;
      head.function = number_of("echo");
      spoil(head);
      link.send(0, 0);
      link.flush();
      EXPECT_EQ(worker.wait(), "exited with status 1");
    });
  }
};

TEST_P(Contract, EverySlotCarriesAFullFrameAtOnce) {
  with_link(start_worker(), [&](auto& link) {
    const transport::RingLayout& layout = link.layout();
    std::vector<std::byte> payload(layout.body_bytes());
    for (unsigned round = 0; round < 10; ++round) {
      for (unsigned slot = 0; slot < layout.slots; ++slot) {
        fill(payload, round * 100 + slot);
        send_call(link, slot, "invert", payload);
      }
      for (unsigned slot = 0; slot < layout.slots; ++slot) {
        ASSERT_EQ(receive(link, slot).size, payload.size());
        ASSERT_TRUE(is_inverted({link.inbox(slot), payload.size()}, round * 100 + slot));
      }
    }
  });
}

TEST_P(Contract, AFrameWakesASleeperAtEitherEnd) {
  load.hot_for = {};
  const BareWorker& worker = start_worker();
  with_link(worker, [&](auto& link) {
    for (unsigned slot = 0; slot < 2; ++slot) {
      ASSERT_TRUE(
          eventually([&] { return link.poll(slot) == nullptr && state_of(worker.pid()) == 'S'; }));
      send_call(link, slot, "sleep", bytes_of("50"));
      EXPECT_EQ(receive(link, slot).kind, wire::Kind::done);
    }
  });
}

TEST_P(Contract, InterruptEndsASleep) {
  with_link(start_worker(), [&](auto& link) {
    std::atomic<bool> told = false;
    auto sleeper = std::async(std::launch::async, [&] {
      while (!told) link.sleep(0, 1h);
    });
    EXPECT_EQ(sleeper.wait_for(50ms), std::future_status::timeout);
    told = true;
    link.interrupt();
    EXPECT_EQ(sleeper.wait_for(60s), std::future_status::ready);
  });
}

TEST_P(Contract, AStrangerIsTurnedAwayAndTheClientStillGetsIn) {
  const BareWorker& worker = start_worker();
  transport::DialContext stranger{arena, random_bytes(wire::kSecretBytes)};
  EXPECT_THROW(transport::dial(transport(), worker.endpoint(), stranger, transport::Attempt(2s)),
               Error);
  with_link(worker, [&](auto& link) {
    send_call(link, 0, "echo", bytes_of("in"));
    EXPECT_EQ(receive(link, 0).size, 2U);
  });
  EXPECT_EQ(worker.calls_started(), 1U);
}

TEST_P(Contract, ALinkThatIsMadeHoldsNoPortOfTheRange) {
  const auto first = static_cast<std::uint16_t>(21000 + getpid() % 5000 * 2);
  ports = {first, static_cast<std::uint16_t>(first + 1)};
  load.hot_for = {};
  std::vector<std::pair<const BareWorker*, transport::AnyLink>> made;
  // Under ofi_rxm, verbs does keep its port.
  const bool keeps_ports = transport() == "fabric:verbs";
  while (made.size() < (keeps_ports ? 2 : 4)) {
    const BareWorker& worker = start_worker();
    made.emplace_back(&worker, dial(worker));
  }
  if (keeps_ports) {
    EXPECT_FAILS(start_worker(), no_transport, "Widen network.ports");
  }
  for (const auto& entry : made) {
    std::visit(
        [&](const auto& link) {
          ASSERT_TRUE(eventually(
              [&] { return link->poll(0) == nullptr && state_of(entry.first->pid()) == 'S'; }));
          send_call(*link, 0, "echo", bytes_of("in"));
          EXPECT_EQ(receive(*link, 0).size, 2U);
        },
        entry.second);
  }
}

TEST_P(Contract, DialingADeadWorkerEnds) {
  BareWorker& worker = start_worker();
  worker.kill();
  EXPECT_THROW(transport::dial(transport(), worker.endpoint(), context, transport::Attempt(1s)),
               Error);
}

TEST_P(Contract, AWorkerTrustsNoIndexOrLength) {
  expect_refused([](wire::Head& head) { head.function = 9999; });
  expect_refused([](wire::Head& head) { head.kind = wire::Kind::done; });
  expect_refused([](wire::Head& head) { head.size = wire::kTinyBytes + 1; });
  expect_refused([](wire::Head& head) {
    head.flags = wire::kInBody;
    head.size = kMiB;
  });
  expect_refused([](wire::Head& head) {
    head.flags = wire::kByReference;
    head.size = ~std::uint64_t{0};
  });
}

/// The worker is left alive and writing, as one on a node that is cut off would be.
TEST_P(Contract, AfterTheFenceNoReplyReachesTheCallersMemory) {
  // Fenced while the function runs, and then while its reply is on the way.
  for (const std::string order : {"33554432 300", "33554432 0"}) {
    const transport::Block block = arena->allocate(32 * kMiB);
    const ByteSpan output(block.data(), 32 * kMiB);
    const BareWorker& worker = add_worker();
    const auto pending = submit("scribble", bytes_of(order), output);
    ASSERT_TRUE(eventually([&] {
      return order.ends_with("300") ? worker.calls_started() == 1
                                    : peek(output.data()) != std::byte{0};
    }));

    retire(worker, {ErrorCode::node_lost, "it was fenced"});
    ASSERT_TRUE(pending->done());
    std::ranges::fill(output, std::byte{0});
    EXPECT_FALSE(eventually([&] { return !is_all(output, std::byte{0}); }, 700ms));
  }
}

TEST_P(Contract, FencingOneChannelLeavesTheOthersWorking) {
  const transport::Block block = arena->allocate(2 * kMiB);
  const ByteSpan input(block.data(), kMiB);
  const ByteSpan output(block.data() + kMiB, kMiB);
  fill(input, 1);
  const BareWorker& first = add_worker();
  call("invert", input, output);
  add_worker();
  retire(first, {ErrorCode::node_lost, "it was fenced"});
  fill(input, 2);
  call("invert", input, output);
  EXPECT_TRUE(is_inverted(output, 2));
}

INSTANTIATE_TEST_SUITE_P(Transport, Contract, testing::ValuesIn(EveryTransport::transports()),
                         EveryTransport::label);

}  // namespace
}  // namespace fallow::test
