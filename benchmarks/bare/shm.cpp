#include "benchmarks/bare/path.hpp"
#include "common/base/futex.hpp"

namespace fallow::bench {
namespace {

using Word = std::atomic<std::uint32_t>;

/// The word is odd while a ping waits for its pong.
template <bool kSleeps>
class WordPath final : public Path {
 public:
  explicit WordPath(ByteSpan memory) : word_(*reinterpret_cast<Word*>(memory.data())) {}

  void ping(std::size_t count) override {
    for (; count > 0; --count) {
      word_.store(++turn_, std::memory_order_release);
      if constexpr (kSleeps) futex_wake(&word_);
      const std::uint32_t wanted = ++turn_;
      Watchdog::until([&] { return word_.load(std::memory_order_acquire) == wanted; });
    }
  }

  void pong(std::size_t count) override {
    for (; count > 0; --count) {
      const std::uint32_t wanted = ++turn_;
      Watchdog::until([&] {
        if constexpr (kSleeps) futex_wait(word_, wanted - 1, kForever);
        return word_.load(std::memory_order_acquire) == wanted;
      });
      word_.store(++turn_, std::memory_order_release);
    }
  }

 private:
  Word& word_;
  std::uint32_t turn_ = 0;
};

}  // namespace

std::unique_ptr<Path> cache_line_path(ByteSpan memory) {
  return std::make_unique<WordPath<false>>(memory);
}

std::unique_ptr<Path> futex_path(ByteSpan memory) {
  return std::make_unique<WordPath<true>>(memory);
}

}  // namespace fallow::bench
