// The functions that the tests call. Most take and give text.
#include <fallow/function.h>
#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "stream.hpp"
#include "work.hpp"

namespace {

std::string initial;

std::string text_of(const fallow_call* call) {
  return {static_cast<const char*>(call->input), call->input_size};
}

int reply_with(fallow_call* call, std::string_view text) {
  void* room = fallow_reply(call, text.size());
  if (room == nullptr) return FALLOW_NO_ROOM;
  text.copy(static_cast<char*>(room), text.size());
  return 0;
}

void pause_for(const std::string& milliseconds) {
  std::this_thread::sleep_for(std::chrono::milliseconds(std::stol(milliseconds)));
}

bool is_aligned(const void* memory) { return reinterpret_cast<std::uintptr_t>(memory) % 16 == 0; }

}  // namespace

FALLOW_INIT {
  initial = text_of(call);
  if (initial == "fail") return fallow_fail(call, "told to fail");
  if (initial == "throw") throw std::logic_error("told to throw");
  if (initial == "crash") std::abort();
  if (initial == "hang") pause_for("3600000");
  return 0;
}

FALLOW_FUNCTION(initial) { return reply_with(call, initial); }

FALLOW_FUNCTION(echo) {
  return reply_with(call, {static_cast<const char*>(call->input), call->input_size});
}

/// Unlike an echo, its reply cannot be mistaken for memory that still holds the input.
FALLOW_FUNCTION(invert) {
  const auto* in = static_cast<const unsigned char*>(call->input);
  auto* out = static_cast<unsigned char*>(fallow_reply(call, call->input_size));
  if (out == nullptr) return FALLOW_NO_ROOM;
  if (!is_aligned(in) || !is_aligned(out)) return fallow_fail(call, "misaligned");
  const std::size_t size = call->input_size;
  std::size_t i = 0;
  for (std::uint64_t word = 0; i + sizeof word <= size; i += sizeof word) {
    std::memcpy(&word, in + i, sizeof word);
    word = ~word;
    std::memcpy(out + i, &word, sizeof word);
  }
  for (; i < size; ++i) out[i] = static_cast<unsigned char>(~in[i]);
  return 0;
}

/// Takes sizes, and resizes the reply to each in turn. Byte i of the reply is i % 251.
FALLOW_FUNCTION(grow) {
  std::istringstream sizes(text_of(call));
  std::size_t filled = 0;
  for (std::size_t size = 0; sizes >> size; filled = size) {
    auto* out = static_cast<unsigned char*>(fallow_reply(call, size));
    if (out == nullptr) return FALLOW_NO_ROOM;
    for (std::size_t i = filled; i < size; ++i) out[i] = static_cast<unsigned char>(i % 251);
  }
  return 0;
}

/// The name of a function in the C library, which the macro must keep apart from it.
FALLOW_FUNCTION(read) {
  std::ostringstream contents;
  contents << std::ifstream(text_of(call)).rdbuf();
  return reply_with(call, contents.str());
}

FALLOW_FUNCTION(count) {
  static int calls = 0;
  return reply_with(call, std::to_string(++calls));
}

FALLOW_FUNCTION(pid) { return reply_with(call, std::to_string(getpid())); }

/// Takes milliseconds, and replies with the worker's pid.
FALLOW_FUNCTION(sleep) {
  pause_for(text_of(call));
  return reply_with(call, std::to_string(getpid()));
}

/// Says that it has started by making the file that it is given, and never returns.
FALLOW_FUNCTION(spin) {
  std::ofstream(text_of(call)) << getpid() << std::endl;  // NOLINT(performance-avoid-endl)
  for (volatile bool going = true; going;) {
  }
  return 0;
}

/// Takes a path. It adds its pid to that file, and returns it once the file has gone.
FALLOW_FUNCTION(await_removal) {
  std::ofstream(text_of(call), std::ios::app) << getpid() << '\n';
  while (access(text_of(call).c_str(), F_OK) == 0) pause_for("1");
  return reply_with(call, std::to_string(getpid()));
}

FALLOW_FUNCTION(exit_on_sigterm) {
  return std::signal(SIGTERM, [](int /*number*/) { _exit(3); }) == SIG_ERR ? 1 : 0;
}

FALLOW_FUNCTION(work) {
  const auto& order = *static_cast<const fallow::test::WorkOrder*>(call->input);
  const std::clock_t start = std::clock();
  volatile std::uint64_t value = order.seed;
  for (std::uint64_t step = 0; step < order.steps; ++step)
    value = value * fallow::test::kWorkFactor;
  const fallow::test::WorkDone done{value,
                                    static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC};
  return reply_with(call, {reinterpret_cast<const char*>(&done), sizeof done});
}

/// Keeps the memory bus busy, and never returns.
FALLOW_FUNCTION(stream) {
  static fallow::test::Stream arrays;
  for (volatile bool going = true; going;) arrays.pass();
  return 0;
}

/// Takes "SIZE MILLISECONDS", and writes a reply of ones over and over for that long.
FALLOW_FUNCTION(scribble) {
  std::size_t size = 0;
  long milliseconds = 0;
  std::istringstream(text_of(call)) >> size >> milliseconds;
  void* out = fallow_reply(call, size);
  if (out == nullptr) return FALLOW_NO_ROOM;
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
  do {
    std::memset(out, 1, size);
  } while (std::chrono::steady_clock::now() < end);
  return 0;
}

FALLOW_FUNCTION(fail) { return fallow_fail(call, text_of(call).c_str()); }

FALLOW_FUNCTION(status) { return std::stoi(text_of(call)); }

FALLOW_FUNCTION(raise) {
  if (call->input_size == 0) throw 7;  // NOLINT: not every library throws a std::exception.
  throw std::out_of_range(text_of(call));
}

FALLOW_FUNCTION(crash) {
  const std::string how = text_of(call);
  (void)std::fputs("my last words\n", stderr);
  if (how == "abort") std::abort();
  if (how == "exit") std::exit(3);  // NOLINT(concurrency-mt-unsafe)
  if (how == "thread") std::thread([] { throw std::runtime_error("from a thread"); }).join();
  errno = 0;
  return std::raise(SIGSEGV);
}

FALLOW_FUNCTION(write_to_input) {
  *static_cast<volatile char*>(const_cast<void*>(call->input)) = 1;
  return 0;
}

/// Takes megabytes, and uses that many without asking whether it got them.
FALLOW_FUNCTION(hoard) {
  for (long left = std::stol(text_of(call)); left > 0; --left) {
    static char* volatile latest = nullptr;
    latest = static_cast<char*>(std::malloc(1 << 20));
    std::memset(latest, 1, 1 << 20);
  }
  return 0;
}

FALLOW_FUNCTION(reserve) {
  return std::string(std::stoul(text_of(call)), 'x').back() == 'x' ? 0 : 1;
}

/// Takes a path, and adds a line to that file. It crashes unless the file then has three.
FALLOW_FUNCTION(flaky) {
  std::ofstream(text_of(call), std::ios::app) << "try\n";
  if (std::ifstream(text_of(call), std::ios::ate).tellg() < 12) std::abort();
  return reply_with(call, "third time lucky");
}

/// Tries to run on every CPU, and replies with how many it then has.
FALLOW_FUNCTION(spread) {
  cpu_set_t cpus;
  std::memset(&cpus, 0xff, sizeof cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
  sched_getaffinity(0, sizeof cpus, &cpus);
  return reply_with(call, std::to_string(CPU_COUNT(&cpus)));
}

/// Runs a shell command, and replies with what it printed.
FALLOW_FUNCTION(shell) {
  FILE* pipe = popen(text_of(call).c_str(), "r");  // NOLINT(cert-env33-c)
  if (pipe == nullptr) return fallow_fail(call, "popen failed");
  std::string output;
  for (int letter = std::fgetc(pipe); letter != EOF; letter = std::fgetc(pipe)) {
    output += static_cast<char>(letter);
  }
  pclose(pipe);
  return reply_with(call, output);
}

FALLOW_FUNCTION(print) { return std::fputs(text_of(call).c_str(), stdout) < 0 ? 1 : 0; }

/// Both the parent and the child return.
FALLOW_FUNCTION(fork) { return reply_with(call, fork() == 0 ? "child" : "parent"); }

/// As a rank, it sums the ranks. Given a file, it adds its pid, and goes on until that is removed.
FALLOW_FUNCTION(census) {
  const std::string authenticator = text_of(call);
  if (!authenticator.empty()) std::ofstream(authenticator, std::ios::app) << getpid() << '\n';
  std::vector<int> sums;
  do {
    sums.assign(50'000, fallow_rank(call));
    sums[0] = access(authenticator.c_str(), F_OK) == 0 ? 1 : 0;
    const int failure =
        fallow_allreduce(call, sums.data(), sums.data(), sums.size(), FALLOW_INT, FALLOW_SUM);
    if (failure != 0) return failure;
  } while (sums[0] > 0);
  return reply_with(call, std::to_string(fallow_rank(call)) + " of " +
                              std::to_string(fallow_group_size(call)) + ": " +
                              std::to_string(sums.back()));
}

/// Sends to the next rank, slowly and without end. It polls, so that it sees a link close.
FALLOW_FUNCTION(chatter) {
  const int next = (fallow_rank(call) + 1) % fallow_group_size(call);
  fallow_request never{};
  int failure = fallow_irecv(call, nullptr, 0, next, 1, &never);
  for (; failure == 0; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    failure = fallow_test(call, &never, nullptr);
    if (failure == 0) failure = fallow_send(call, "", 1, next, 0);
  }
  return failure;
}

/// Takes a size, and gives that much from the start of the attached memory.
FALLOW_FUNCTION(recall) {
  const std::size_t size = std::stoul(text_of(call));
  return fallow_read(call, 0, fallow_reply(call, size), size);
}
