// The two ends of a channel, each against a peer that says whatever the input does.
#include <sys/socket.h>

#include <future>
#include <list>

#include "client/call/channel.hpp"
#include "common/worker/server.hpp"
#include "tests/fuzz/targets.hpp"

namespace fallow::fuzz {
namespace {

using transport::shm::ShmLink;
using wire::Head;

constexpr transport::RingLayout kTight = transport::kRingLayouts[transport::kTightest];
/// The work that a frame may ask for, to keep a run short. Past the protocol's limit it is free.
constexpr std::uint64_t kMostWork = 4 * kMiB;

/// A head with few unused bytes, so that more of the mutations matter.
Head take_head(std::string_view& input) {
  Head head;
  head.kind = take<wire::Kind>(input);
  head.flags = take<std::uint8_t>(input);
  head.function = take<std::uint8_t>(input);
  for (std::uint64_t* number : {&head.size, &head.capacity}) {
    *number = take<std::uint64_t>(input);
    if (*number <= 64 * kGiB) *number %= kMostWork;
  }
  head.tiny = take<decltype(head.tiny)>(input);
  return head;
}

/// Whatever slot is polled, the input's next frame is in it.
class ScriptedLink final : public transport::RdmaLink {
 public:
  ScriptedLink(std::string_view script, std::vector<std::byte> memory,
               std::shared_ptr<transport::Arena> arena)
      : RdmaLink(kTight, memory.data(), kGiB),
        script_(script),
        memory_(std::move(memory)),
        mr_cache_(std::move(arena), [this](ByteSpan bytes) { return pin(bytes); }) {}

  void send(unsigned slot, std::size_t body_bytes) override {
    if (slot > kTight.window() || wire::kHeadBytes + body_bytes > kTight.frame_bytes(slot))
      std::abort();
  }
  void sleep(unsigned /*slot*/, Duration /*timeout*/) override {}
  int arm() override { return -1; }
  void fence() override {}
  std::unique_ptr<transport::Region> pin(ByteSpan bytes) override {
    return bytes.size() % (3 * page_size()) == 0 ? nullptr : std::make_unique<transport::Region>();
  }
  std::unique_ptr<transport::Region> offer(ByteView /*bytes*/) override { return nullptr; }
  void replenish() override {}

 private:
  void progress() override {
    if (script_.empty()) return note_failure("the script is over");
    const Head head = take_head(script_);
    arrived_ = 0;
    const unsigned slot = take<std::uint8_t>(script_) % (kTight.slots + 1);
    std::memcpy(incoming(slot), &head, sizeof head);
    arrived_ = bit(slot);
  }
  void wake() override {}
  transport::MrCache& mr_cache() override { return mr_cache_; }
  void start_transfer(Direction /*direction*/, const transport::Region& /*region*/, ByteSpan local,
                      wire::Reference /*remote*/) override {
    std::memset(local.data(), 1, local.size());
    transferring_ = false;
  }

  std::string_view script_;
  std::vector<std::byte> memory_;
  transport::MrCache mr_cache_;
};

/// On the heap, where the sanitizer sees an overrun.
transport::AnyLink scripted(std::string_view script,
                            const std::shared_ptr<transport::Arena>& arena) {
  return std::make_unique<ScriptedLink>(script, std::vector<std::byte>(kTight.total_bytes()),
                                        arena);
}

/// Its peer has sent the input's frames, each with its body or payload, and has gone.
transport::AnyLink over_tcp(std::string_view input, Fd& peer) {
  std::array<int, 2> ends{};
  check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make sockets");
  peer.reset(ends[0]);
  auto link = std::make_unique<transport::tcp::TcpLink>(Fd(ends[1]));
  while (!input.empty()) {
    Head head = take_head(input);
    head.stamp = take<std::uint32_t>(input);
    std::string frame(reinterpret_cast<const char*>(&head), sizeof head);
    frame.append(take<std::uint16_t>(input), 'x');
    send(peer.get(), frame.data(), frame.size(), MSG_DONTWAIT);
  }
  link->interrupt();
  return link;
}

struct SharedPair {
  explicit SharedPair(const transport::Arena& arena)
      : client(std::make_unique<ShmLink>(ShmLink::End::client, memory, EventFd(), PacketSocket(),
                                         Fd())),
        worker(std::make_unique<ShmLink>(ShmLink::End::worker, memory, EventFd(), PacketSocket(),
                                         duplicate(arena.fd()))) {}

  Fd memory = ShmLink::make_memory();
  std::unique_ptr<ShmLink> client;
  std::unique_ptr<ShmLink> worker;
};

void say(ShmLink& link, unsigned slot, const Head& head) {
  if (link.poll(slot) != nullptr) link.consume(slot);
  constexpr std::size_t kStamp = sizeof head.stamp;
  std::memcpy(reinterpret_cast<char*>(&link.compose(slot)) + kStamp,
              reinterpret_cast<const char*>(&head) + kStamp, sizeof head - kStamp);
  link.send(slot, 0);
}

/// Reads both ends of its input, and writes both ends of a reply that grows in two steps.
class Toucher final : public worker::Code {
 public:
  int run(std::size_t function, worker::Invocation& call) override {
    const auto* input = static_cast<const volatile char*>(call.input);
    const char seen =
        call.input_size == 0 ? '\0' : static_cast<char>(input[0] + input[call.input_size - 1]);
    for (const std::size_t size :
         {call.input_size / 2, std::min<std::size_t>(call.capacity(), kMostWork) >> function}) {
      auto* reply = static_cast<char*>(fallow_reply(&call, size));
      if (reply == nullptr) return FALLOW_NO_ROOM;
      if (size > 0) reply[0] = reply[size - 1] = seen;
    }
    return 0;
  }
};

/// Answers whatever the worker says with the input's next frame, and at its end with nonsense.
void play_client(ShmLink& link, std::string_view input, const std::future<void>& worker) {
  const transport::RingLayout& layout = ShmLink::layout();
  unsigned slot = 0;
  unsigned target = 0;
  for (;;) {
    Head head = take_head(input);
    head.flags |= wire::kStay;
    say(link, target, head);
    const Head* answer = nullptr;
    while ((answer = link.poll(slot)) == nullptr) {
      if (worker.wait_for(0s) == std::future_status::ready) return;
      std::this_thread::yield();
    }
    target = answer->kind >= wire::Kind::want_input ? layout.window() : slot;
    link.consume(slot);
  }
}

}  // namespace

void frames_to_worker(std::string_view input) {
  const auto arena = std::make_shared<transport::Arena>();
  const transport::Block block = arena->allocate(64);
  Toucher code;
  wire::WorkerPage page{};
  const worker::ServeContext service{code, 3, kForever, page};
  const char way = take<char>(input);
  if (Fd peer; way == 't') worker::serve(over_tcp(input, peer), service);
  if (way % 2 == 0) worker::serve(scripted(input, arena), service);
  SharedPair pair(*arena);
  auto worker =
      std::async(std::launch::async, [&] { worker::serve(std::move(pair.worker), service); });
  play_client(*pair.client, input, worker);
  worker.get();
}

void frames_to_client(std::string_view input) {
  const char way = take<char>(input);
  const bool is_shared = way % 2 != 0;
  const auto arena = std::make_shared<transport::Arena>();
  client::FunctionTable function_table({"f"});
  std::list<std::vector<std::byte>> memory;
  std::list<client::Call> calls;
  for (int i = 0; i < 2; ++i) {
    const ByteView in = memory.emplace_back(take<std::uint16_t>(input));
    client::Call& call = calls.emplace_back(0, in, memory.emplace_back(take<std::uint16_t>(input)));
    call.is_pipelined = true;
    call.takes_any_size = call.output.size() == 1;
  }

  SharedPair pair(*arena);
  Fd peer;
  const auto network = [&] { return way == 't' ? over_tcp(input, peer) : scripted(input, arena); };
  const auto channel =
      client::Channel::over(is_shared ? transport::AnyLink(std::move(pair.client)) : network(),
                            {"node", arena, function_table, [](client::Call&) {}});
  for (client::Call& call : calls) channel->start(call);
  while (!channel->idle() && !input.empty()) {
    if (is_shared) {
      const Head head = take_head(input);
      say(*pair.worker,
          std::array{0U, 1U, ShmLink::layout().window()}.at(take<std::uint8_t>(input) % 3U), head);
    }
    channel->poll();
    for (const client::Call& call : calls) {
      if (call.written > (call.takes_any_size ? call.reply.size() : call.output.size()))
        std::abort();
    }
  }
}

}  // namespace fallow::fuzz
