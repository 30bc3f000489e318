#include "tests/functions/typed.hpp"

#include <complex>
#include <deque>
#include <list>
#include <numeric>
#include <random>

#include "tests/integration/api/idioms.hpp"

namespace fallow::test {
namespace {

struct Point {
  explicit Point(double new_x) : x(new_x) {}
  bool operator==(const Point&) const = default;

  char tag = 'p';
  double x;
};

int triple(int value) { return 3 * value; }

template <class... Values>
void expect_round_trips(const Lease& lease, const Values&... values) {
  const auto expect = [&]<class T>(const T& value) {
    EXPECT_TRUE(lease.call([](T copy) { return copy; }, value) == value) << typeid(T).name();
    // Not alone, where it needs a count, and not aligned.
    const auto wrap = [](char before, const T& copy, short after) {
      return std::tuple(before, copy, after);
    };
    EXPECT_TRUE(lease.submit(wrap, 'a', value, short{7}).get() == wrap('a', value, 7))
        << typeid(T).name();
  };
  (expect(values), ...);
}

TEST(Lambdas, RunElsewhereWithWhatTheyCapture) {
  const Lease lease = Client().lease({.workers = 2});
  const int n = 20;
  const Point point(1.5);
  std::mt19937 random(5);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  Future<double> sum = lease.submit([=] { return point.x + n; });
  EXPECT_EQ(sum.get(), 21.5);
  const auto drawn = lease.call([=]() mutable { return random(); });
  EXPECT_EQ(drawn, random());
  EXPECT_NE(lease.call([] { return getpid(); }), getpid());
  EXPECT_EQ(lease.submit(triple, 4).get(), 12);
  EXPECT_EQ(lease.call([](const std::string& text) { return text + "!"; }, "hello"), "hello!");
  EXPECT_EQ(lease.call([](auto text) { return text.size(); }, std::string_view("four")), 4U);
  lease.submit([] {}).get();
  const struct {
    char tag[2]{'o', 'k'}, next = '!';  // NOLINT(modernize-avoid-c-arrays)
  } record;
  EXPECT_EQ(lease.call(
                {.timeout = 1min}, [](const std::string& text) { return text; }, record.tag),
            "ok");
  EXPECT_EQ(lease.call([] { return std::getenv("FALLOW_HANDOVER") == nullptr; }), true);
}

TEST(Lambdas, TakeAndGiveStandardAndUserTypes) {
  expect_round_trips(Client().lease({}), true, 3.5L, Point(2), std::complex(1.0, 2.0),
                     std::string(), std::string(500'000, 'x'), std::vector<double>(3, 0.5),
                     std::vector<bool>{true, false}, std::vector<std::string>{"", "b"},
                     std::map<std::string, std::list<int>>{{"a", {1, 2}}, {"b", {}}},
                     std::deque<Point>(2, Point(1)), std::optional<std::string>(),
                     std::optional<std::string>("c"), std::variant<int, std::string>("d"),
                     std::array<std::string, 2>{"e", "f"},
                     std::unordered_map<int, Sample>{{1, {"g", {1, 2}}}},
                     Sample{"h", std::vector<double>(100'000, 2)});
}

TEST(Lambdas, SpansAreReadAndWrittenWhereverTheyLie) {
  const Lease lease = Client().lease({});
  const auto add = [](std::span<const int> in, std::span<int> out, std::span<const int> more) {
    for (std::size_t i = 0; i < in.size(); ++i) out[i] += in[i] + more[i];
    return std::string(in.size(), 'r');
  };
  for (const std::size_t count : {0U, 1U, 256U, 257U, 100'003U}) {
    const Buffer buffer = lease.buffer(2 * (count + 1) * sizeof(int));
    std::vector<int> plain(2 * (count + 1));
    for (const std::span<int> memory : {buffer.as<int>(), std::span(plain)}) {
      std::iota(memory.begin(), memory.end(), 0);
      std::vector<int> expected(memory.begin(), memory.end());
      const std::span<const int> in = memory.subspan(1, count);
      const std::vector<int> more(count, 5);
      add(in, std::span(expected).subspan(count + 1, count), more);
      EXPECT_EQ(lease.call(add, in, memory.subspan(count + 1, count), std::span(more)).size(),
                count);
      EXPECT_TRUE(std::ranges::equal(memory, expected)) << count;
    }
  }
}

TEST(Lambdas, OverSharedMemoryASpanIsTheBufferItself) {
  const Lease lease = Client().lease({});
  const Buffer buffer = lease.buffer(sizeof(int));
  const std::atomic_ref word(buffer.as<int>()[0] = 0);
  const Latch latch;
  const auto call = lease.submit(
      [](std::span<int> words, const std::string& path) {
        words[0] = 1;
        Latch::pass(path);
      },
      buffer.as<int>(), latch.path());
  latch.await_arrival();
  EXPECT_EQ(word.load(), lease.workers()[0].transport == "shm" ? 1 : 0);
  latch.open();
  call.get();
  EXPECT_EQ(word.load(), 1);
}

TEST(Lambdas, FailuresComeBackAndTheLeaseGoesOn) {
  const Lease lease = Client().lease({});
  EXPECT_FAILS(lease.call([]() -> int { throw std::range_error("too far"); }), function_threw,
               "std::range_error: too far");
  const auto crash = [] { return std::raise(SIGSEGV); };
  EXPECT_FAILS(lease.call(crash), worker_crashed, "SIGSEGV");
  EXPECT_FAILS(lease.submit({.timeout = 50ms}, [] { return pause(); }).get(), timed_out, "50 ms");
  EXPECT_FAILS(lease.submit(getpid), unknown_function, "Call it from a lambda");
  EXPECT_FAILS(lease.function("f"), unknown_function, "set `code`");
  EXPECT_FAILS(Client().lease({.code = functions("probe")}).submit(crash), invalid_argument,
               "Leave out `code`");
  EXPECT_EQ(lease.call(triple, 1), 3);
}

TEST(Lambdas, ACapturedPointerIsRefusedAndANumberThatLooksLikeOneIsNot) {
  const Lease lease = Client().lease({});
  const long local = 1;
  const std::vector<long> heap(100, 1);
  for (const long* pointer : {&local, heap.data()})
    EXPECT_FAILS(lease.call([=] { return *pointer; }), invalid_argument, "pointer");
  const std::string_view text = "of the program's own";
  EXPECT_FAILS(lease.call([=] { return text.back(); }), invalid_argument, "pointer");
  const long large = 1L << 46;
  EXPECT_EQ(lease.call([=] { return large + local; }), large + 1);
}

TEST(ParallelFor, FoldsEachIndexOnceAndInOrder) {
  const Lease lease = Client().lease({.workers = 3});
  const auto same = [](long i) { return i; };
  for (const long last : {-9L, -7L, -6L, 1017L, 1018L, 100'000L}) {
    EXPECT_EQ(lease.parallel_for(-7, last, same, 100L, std::plus()),
              last < -7 ? 100 : 100 + (last + 7) * (last - 8) / 2);
  }
  const auto letter = [](std::size_t i, std::span<const char> text) {
    return std::string(1, text[i]);
  };
  const std::string text = "the order of the parts is kept";
  EXPECT_EQ(lease.parallel_for({.grain = 4}, 0, text.size(), letter, std::string(">"), std::plus(),
                               std::span(text)),
            ">" + text);
  const auto picky = [](int i) { return i == 5 ? throw std::logic_error("five") : i; };
  EXPECT_FAILS(lease.parallel_for(0, 9, picky, 0, std::plus()), function_threw, "parallel_for",
               "five");
  EXPECT_EQ(lease.parallel_for(-2, short{3}, same, 1L, std::plus()), 1);
  EXPECT_EQ(lease.parallel_for(1L << 32, 5, same, 1L, std::plus()), 1);
  EXPECT_FAILS(lease.parallel_for(
                   -1, 2UL, [](auto) { return 1; }, 0, std::plus()),
               invalid_argument, "Make both signed");
}

TEST(TypedFunctions, CallALibrarysFunctions) {
  const Lease lease = Client().lease({.code = functions("typed")});
  const auto repeat = lease.function<std::string(std::string, int)>("repeat");
  EXPECT_EQ(repeat("ab", 3), "ababab");
  EXPECT_EQ(repeat.submit("ab", 50'000).get().size(), 100'000U);
  EXPECT_FAILS(repeat("ab", -1), function_threw, "less than no times");
  std::string all;
  for (const auto& part : repeat.map(std::vector{std::pair("a", 2), std::pair("b", 1)}))
    all += part.get();
  EXPECT_EQ(all, "aab");

  const Buffer buffer = lease.buffer(80'000);
  std::ranges::fill(buffer.as<double>(), 1);
  lease.function<void(double, std::span<double>)>("scale")(2, buffer.as<double>());
  EXPECT_EQ(lease.function<double(std::span<const double>)>("sum")(buffer.as<double>()), 20'000);
  EXPECT_EQ(lease.function<Sample(Sample, std::string)>("rename")({"a", {1}}, "b"),
            (Sample{"b", {1}}));
  EXPECT_FAILS(lease.function<std::string(char)>("repeat")('a'), function_threw,
               "does not fit the signature");
  EXPECT_FAILS(lease.function<Sample(Sample, int)>("rename")({}, 1), function_threw,
               "does not fit the signature");
  EXPECT_FAILS(
      lease.function<void(double, std::span<float>)>("scale")(2, buffer.as<float>().first(3)),
      function_threw, "does not fit the signature");
  EXPECT_FAILS(lease.function<std::string(std::string, int)>("repat"), unknown_function, "repeat");
}

TEST(TypedFunctions, OneValueIsNothingButItsBytes) {
  const Lease lease = Client().lease({.code = functions("probe")});
  EXPECT_EQ(lease.function<std::string(std::string)>("echo")("text"), "text");
  EXPECT_EQ(lease.function<unsigned(unsigned)>("invert")(1), ~1U);
  EXPECT_THAT(lease.function<std::vector<int>(std::vector<int>)>("invert")({0, 1}),
              ElementsAre(-1, -2));
  EXPECT_FAILS(lease.function<double(int)>("echo")(1), invalid_argument, "a reply of 4 bytes");
}

TEST(Waiting, ForAnyOrAllSpansLeases) {
  const Lease one = Client().lease({});
  const Lease other = Client().lease({});
  const std::array<Latch, 2> latchs;
  std::array calls{one.submit(Latch::pass, latchs[0].path()),
                   other.submit(Latch::pass, latchs[1].path())};
  for (const Latch& latch : latchs) latch.await_arrival();
  EXPECT_EQ(wait_any(calls, 20ms), std::nullopt);
  latchs[1].open();
  EXPECT_EQ(wait_any(calls), 1U);
  EXPECT_FALSE(wait_all(calls, 20ms));
  calls[1] = {};
  latchs[0].open();
  EXPECT_EQ(wait_any(calls), 0U);
  EXPECT_TRUE(wait_all(calls));
  calls[0] = {};
  EXPECT_FAILS(wait_any(calls), invalid_argument, "no call");
}

TEST(Waiting, ACallerThatWillNotWaitLearnsThatNoWorkerIsReady) {
  const Lease lease = Client().lease({.workers = 2});
  const std::array<Latch, 2> latchs;
  std::vector<Future<int>> calls;
  for (const Latch& latch : latchs) {
    EXPECT_EQ(lease.ready_workers(), 2 - static_cast<int>(calls.size()));
    calls.push_back(lease.try_submit(Latch::pass, latch.path()).value());
    latch.await_arrival();
  }
  EXPECT_EQ(lease.ready_workers(), 0);
  EXPECT_FALSE(lease.try_submit(triple, 1));
  latchs[0].open();
  EXPECT_TRUE(eventually([&] { return lease.ready_workers() == 1; }));
  EXPECT_EQ(lease.try_submit(triple, 1).value().get(), 3);
}

}  // namespace
}  // namespace fallow::test
