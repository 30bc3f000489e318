#include "benchmarks/measure/verbs_counts.hpp"

#include <rdma/rdma_cma.h>
#include <ucontext.h>

#include <atomic>
#include <csignal>
#include <map>
#include <span>

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"
#include "common/base/handle.hpp"

// The linker's marks around the code of the program or library that this file is part of.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start, __etext;

namespace fallow::bench {
namespace {

std::map<const ibv_context*, ibv_context_ops> drivers;
std::atomic<std::uint64_t> posted{0};
std::atomic<std::uint64_t> instructions{0};
thread_local bool is_counting = false;

#if defined(__x86_64__)

constexpr std::uint64_t kTrapFlag = 0x100;

[[gnu::noinline]] bool set_stepping(bool is_on) {
  const std::uint64_t flags = __builtin_ia32_readeflags_u64();
  __builtin_ia32_writeeflags_u64(is_on ? flags | kTrapFlag : flags & ~kTrapFlag);
  return (flags & kTrapFlag) != 0;
}

void on_step(int /*signal*/, siginfo_t* /*info*/, void* context) {
  const auto next =
      static_cast<std::uintptr_t>(static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP]);
  if (next < reinterpret_cast<std::uintptr_t>(&__ehdr_start) ||
      next >= reinterpret_cast<std::uintptr_t>(&__etext))
    instructions.fetch_add(1, std::memory_order_relaxed);
}

#else

bool set_stepping(bool is_on) {
  if (is_on) fail(ErrorCode::invalid_argument, "instructions are counted only on x86-64");
  return false;
}

void on_step(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) {}

#endif

template <class Action>
int unseen(const Action& action) {
  const bool was_on = set_stepping(false);
  const int result = action();
  set_stepping(was_on);
  return result;
}

int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
  for (const ibv_send_wr* request = first; request != nullptr; request = request->next) ++posted;
  return unseen([&] { return drivers.at(pair->context).post_send(pair, first, refused); });
}

int post_recv(ibv_qp* pair, ibv_recv_wr* first, ibv_recv_wr** refused) {
  return unseen([&] { return drivers.at(pair->context).post_recv(pair, first, refused); });
}

int poll_cq(ibv_cq* queue, int most, ibv_wc* completions) {
  return unseen([&] {
    const Time deadline = Clock::now() + (is_counting ? 1s : 0s);
    int count = 0;
    do {
      count = drivers.at(queue->context).poll_cq(queue, most, completions);
    } while (count == 0 && Clock::now() < deadline);
    return count;
  });
}

void stand_between() {
  // librdmacm opens each device once for the process, so Fallow's queue pairs use these tables.
  int count = 0;
  const Handle<ibv_context*, rdma_free_devices> devices(rdma_get_devices(&count));
  for (ibv_context* device : std::span(devices.get(), static_cast<std::size_t>(count))) {
    drivers.try_emplace(device, device->ops);
    device->ops.post_send = post_send;
    device->ops.post_recv = post_recv;
    device->ops.poll_cq = poll_cq;
  }
}

}  // namespace

std::uint64_t verbs_requests_posted() {
  stand_between();
  return posted;
}

void stop_counting_requests() {
  for (const auto& [device, own] : drivers) const_cast<ibv_context*>(device)->ops = own;
}

void start_counting_instructions() {
  stand_between();
  struct sigaction action{};
  action.sa_sigaction = on_step;
  action.sa_flags = SA_SIGINFO;
  check_system(sigaction(SIGTRAP, &action, nullptr), "handle SIGTRAP");
  instructions = 0;
  is_counting = true;
  set_stepping(true);
}

std::uint64_t stop_counting_instructions() {
  set_stepping(false);
  is_counting = false;
  stop_counting_requests();
  return instructions;
}

}  // namespace fallow::bench
