// The load of a chaos run: chaos_load CODE TRANSPORT. For each line of standard input it keeps a
// lease busy for that many seconds, and then prints what became of its calls, as JSON.
#include <atomic>
#include <deque>
#include <fallow/client.hpp>
#include <iostream>
#include <random>
#include <thread>

#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/units.hpp"

namespace {

using namespace fallow;

constexpr Duration kAnswerWithin = 90s;

struct Counts {
  std::atomic<long> right = 0;
  std::atomic<long> wrong = 0;
  std::atomic<long> failed = 0;
  std::atomic<long> unanswered = 0;
  /// Calls that were meant to fail, and did.
  std::atomic<long> faults = 0;
  std::atomic<long> brief_leases = 0;
  /// Calls that are not repeatable, and ran exactly once.
  std::atomic<long> once = 0;
};

class Load {
 public:
  Load(const char* code, const char* transport)
      : options_{.code = code,
                 .workers = 3,
                 .min_workers = 1,
                 .memory = 256 * kMiB,
                 .transport = transport},
        lease_(client_.lease(options_)) {}

  void run_for(Duration length) {
    until_ = Clock::now() + length;
    {
      const std::jthread deep([this] { pipeline(16); });
      const std::jthread shallow([this] { pipeline(1); });
      const std::jthread faulty([this] { repeat([this](auto& random) { misbehave(random); }); });
      const std::jthread brief([this] { repeat([this](auto&) { lease_briefly(); }); });
      const std::jthread careful([this] { repeat([this](auto&) { run_once(); }); });
    }
    std::cout
        << fmt::format(
               R"({{"right": {}, "wrong": {}, "failed": {}, "unanswered": {}, "faults": {}, "brief_leases": {}, "once": {}}})",
               counts_.right.load(), counts_.wrong.load(), counts_.failed.load(),
               counts_.unanswered.load(), counts_.faults.load(), counts_.brief_leases.load(),
               counts_.once.load())
        << '\n'
        << std::flush;
  }

 private:
  struct Item {
    std::vector<std::byte> input;
    Buffer output;
    Pending call{};
  };

  bool is_answered(const Pending& call) {
    if (call.wait_for(kAnswerWithin)) return true;
    ++counts_.unanswered;
    return false;
  }

  void check(const Item& item) {
    try {
      if (!is_answered(item.call)) return;
      const auto inverts = [](std::byte in, std::byte out) { return in == ~out; };
      const bool is_right = item.call.get() == item.input.size() &&
                            std::ranges::equal(item.input, item.output, inverts);
      ++(is_right ? counts_.right : counts_.wrong);
    } catch (const Error& error) {
      notice(error.what());
      ++counts_.failed;
    }
  }

  void pipeline(std::size_t depth) {
    std::mt19937_64 random(++seed_);
    const Function invert = lease_.function("invert", {.retries = 20});
    std::deque<Item> out;
    while (Clock::now() < until_) {
      const std::size_t size = random() % (std::size_t{2} << random() % 16);
      Item& item = out.emplace_back(Item{std::vector<std::byte>(size), lease_.buffer(size)});
      std::uint64_t state = random();
      for (std::byte& byte : item.input)
        byte = std::byte((state = state * 6364136223846793005U + 1) >> 56);
      item.call = invert.submit(item.input, item.output);
      for (; out.size() >= depth; out.pop_front()) check(out.front());
    }
    for (const Item& item : out) check(item);
  }

  template <class Step>
  void repeat(const Step& step) {
    for (std::mt19937_64 random(++seed_); Clock::now() < until_; std::this_thread::sleep_for(500ms))
      step(random);
  }

  void misbehave(std::mt19937_64& random) {
    static constexpr std::array<std::pair<const char*, std::string_view>, 5> kWays{
        {{"crash", "abort"},
         {"raise", "x"},
         {"hoard", "400"},
         {"spin", "/dev/null"},
         {"sleep", "3600000"}}};
    const auto [function, input] = kWays.at(random() % kWays.size());
    const Pending call =
        lease_.function(function, {.timeout = 400ms}).submit(std::as_bytes(std::span(input)), {});
    if (random() % 4 == 0) call.cancel();
    try {
      if (!is_answered(call)) return;
      call.get();
      ++counts_.wrong;
    } catch (const Error&) {
      ++counts_.faults;
    }
  }

  void run_once() {
    const std::string marks = fmt::format("{}-{}.marks", options_.transport, ++seed_);
    write_file(marks, "");
    const std::string command = fmt::format("printf x >>{}; sleep 0.2", marks);
    const Pending call = lease_.function("shell").submit(std::as_bytes(std::span(command)), {});
    if (!is_answered(call)) return;
    try {
      call.get();
      ++(read_file(marks) == "x" ? counts_.once : counts_.wrong);
    } catch (const Error&) {
      if (read_file(marks).size() > 1) ++counts_.wrong;
    }
  }

  void lease_briefly() {
    try {
      const Lease lease =
          client_.lease({.code = options_.code, .wait = 1s, .transport = options_.transport});
      ++(lease.function("echo")("brief").text() == "brief" ? counts_.brief_leases : counts_.wrong);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the manager or the node may be dead.
    }
  }

  Client client_;
  LeaseOptions options_;
  Lease lease_;
  Counts counts_;
  Time until_;
  std::atomic<std::uint64_t> seed_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  Load load(argv[1], argv[2]);
  for (double seconds = 0; std::cin >> seconds;) {
    load.run_for(std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds)));
  }
}
