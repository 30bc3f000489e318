#include "benchmarks/bare/path.hpp"
#include "common/base/futex.hpp"

namespace fallow::bench {
namespace {

/// The word is odd while a ping waits for its pong. Some CPUs fetch lines in pairs.
struct Line {
  std::atomic<std::uint32_t> word;
  alignas(8) std::array<std::byte, 56> payload;
  std::array<std::byte, 64> unused;
};
static_assert(kWidestWindow * sizeof(Line) <= SharedMemory::kLinesBytes);

template <bool kSleeps>
class SharedPath final : public Path {
 public:
  SharedPath(const SharedMemory& memory, const CallSizes& shape)
      : memory_(memory), shape_(shape), lines_(reinterpret_cast<Line*>(memory.lines.data())) {}

  void ping(std::size_t count) override {
    for (std::size_t sent = 0, answered = 0; answered < count; ++answered) {
      for (; sent < count && sent - answered < shape_.window; ++sent) {
        Line& line = lines_[next_.slot];
        if (shape_.touches_all) write_request(room(line, memory_.request), ++stamp_);
        line.word.store(next_.turn + 1, std::memory_order_release);
        if constexpr (kSleeps) futex_wake(&line.word);
        advance(next_);
      }
      Line& line = lines_[oldest_.slot];
      const std::uint32_t wanted = oldest_.turn + 2;
      Watchdog::until([&] { return line.word.load(std::memory_order_acquire) == wanted; });
      if (shape_.touches_all) read_reply(room(line, memory_.reply), stamp_);
      advance(oldest_);
    }
  }

  void pong(std::size_t count) override {
    for (; count > 0; --count) {
      Line& line = lines_[next_.slot];
      const std::uint32_t wanted = next_.turn + 1;
      Watchdog::until([&] {
        // With no timeout, which would cost a timer: the worker dies with its lease.
        if constexpr (kSleeps) futex_wait(line.word, wanted - 1, kForever);
        return line.word.load(std::memory_order_acquire) == wanted;
      });
      // What came in the line goes back in it.
      if (shape_.touches_all && !fits_line())
        write_reply(room(line, memory_.request), room(line, memory_.reply));
      line.word.store(wanted + 1, std::memory_order_release);
      advance(next_);
    }
  }

 private:
  struct Place {
    std::size_t slot = 0;
    std::uint32_t turn = 0;
  };

  void advance(Place& place) const {
    if (++place.slot == shape_.window) place = {0, place.turn + 2};
  }
  [[nodiscard]] bool fits_line() const { return shape_.request_bytes <= sizeof(Line::payload); }
  ByteSpan room(Line& line, ByteSpan larger) const {
    return (fits_line() ? line.payload : larger).first(shape_.request_bytes);
  }

  SharedMemory memory_;
  CallSizes shape_;
  Line* lines_;
  Place next_;
  Place oldest_;
  std::uint8_t stamp_ = 0;
};

}  // namespace

std::unique_ptr<Path> shared_path(const SharedMemory& memory, const Terms& terms) {
  if (terms.sleeps) return std::make_unique<SharedPath<true>>(memory, terms.shape);
  return std::make_unique<SharedPath<false>>(memory, terms.shape);
}

}  // namespace fallow::bench
