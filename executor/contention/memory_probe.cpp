#include "executor/contention/memory_probe.hpp"

#include <array>

#include "common/base/clock.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace fallow::executor {
namespace {

constexpr std::size_t kWordsInALine = 8;

#ifdef __x86_64__
constexpr bool kCanEvict = true;
/// A store that passes the caches drops their copy, and is far quicker than `clflush`.
[[gnu::always_inline]] inline void evict(long long* word) { _mm_stream_si64(word, 0); }
void await_evictions() { _mm_mfence(); }
#elif defined(__aarch64__)
constexpr bool kCanEvict = true;
[[gnu::always_inline]] inline void evict(long long* word) {
  asm volatile("dc civac, %0" ::"r"(word));
}
void await_evictions() { asm volatile("dsb sy" ::: "memory"); }
#else
constexpr bool kCanEvict = false;
void evict(long long* /*word*/) {}
void await_evictions() {}
#endif

}  // namespace

bool MemoryProbe::is_supported() { return kCanEvict; }

Duration MemoryProbe::measure() {
  // The first may be over before a worker that we have displaced is back on its core.
  std::array<Duration, 5> times{};
  for (Duration& time : times) time = read_once();
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Duration MemoryProbe::read_once() {
  // Plain pointers, since this is built with little optimisation.
  long long* const words = words_.data();
  for (std::size_t word = 0; word < kWords; ++word) evict(words + word);
  await_evictions();
  const volatile long long* const fresh = words;
  [[maybe_unused]] long long sum = 0;
  const Time began = Clock::now();
  for (std::size_t word = 0; word < kWords; word += kWordsInALine) sum += fresh[word];
  return Clock::now() - began;
}

}  // namespace fallow::executor
