#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <limits>

#include "common/base/units.hpp"
#include "common/runtime/code.hpp"
#include "common/wire/limits.hpp"

namespace fallow::runtime {
namespace {

using Entry = std::uint32_t (*)(void*, std::uint32_t, void*);

constexpr std::size_t kLargestSize = std::numeric_limits<std::uint32_t>::max();
constexpr std::size_t kGuardBytes = kMiB;

std::atomic<std::uintptr_t> guard_start{0};

/// Names the cause on standard error. The handler is one-shot, so the signal then ends the worker.
void explain_fault(int number, siginfo_t* fault, void* /*context*/) {
  constexpr std::string_view kText =
      "the function wrote past the end of its output: give the call a larger buffer\n";
  if (reinterpret_cast<std::uintptr_t>(fault->si_addr) - guard_start < kGuardBytes) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kText.data(), kText.size());
  }
  (void)raise(number);
}

/// Such a function may write to its input, and is not told how much room it has. So it gets a copy
/// of the one, and room that ends at a guard.
class RfaasLibrary final : public Code {
 public:
  explicit RfaasLibrary(std::vector<void*> entries) : entries_(std::move(entries)) {
    struct sigaction action{};
    action.sa_sigaction = explain_fault;
    action.sa_flags = static_cast<int>(SA_SIGINFO | SA_RESETHAND);
    sigaction(SIGSEGV, &action, nullptr);
  }

  int run(std::size_t function, Invocation& call) override {
    if (call.input_size > kLargestSize) {
      return fallow_fail(&call, "an rFaaS function takes less than 4 GiB of input");
    }
    if (input_.size() <= call.input_size) input_ = Mapping::anonymous(call.input_size + 1);
    std::memcpy(input_.data(), call.input, call.input_size);
    const ByteSpan room = output_for(call);

    const std::size_t written = reinterpret_cast<Entry>(entries_[function])(
        input_.data(), static_cast<std::uint32_t>(call.input_size), room.data());
    if (written > room.size() && written <= call.capacity()) {
      return fallow_fail(&call, "it claims to have written more than its output holds");
    }
    void* reply = fallow_reply(&call, written);
    if (reply == nullptr) return FALLOW_NO_ROOM;
    std::memcpy(reply, room.data(), written);
    return 0;
  }

 private:
  ByteSpan output_for(const Invocation& call) {
    // A caller that takes a reply of any size gives no size to go by.
    const bool is_open = call.capacity() == limits::kPayload;
    const std::size_t wanted = is_open ? std::max(kGiB, 2 * call.input_size) : call.capacity();
    const std::size_t size =
        round_up(std::clamp<std::size_t>(wanted, 1, kLargestSize), page_size());
    if (output_.size() < size + kGuardBytes) {
      Mapping larger = Mapping::anonymous(size + kGuardBytes);
      check_system(mprotect(larger.data() + size, kGuardBytes, PROT_NONE), "guard the output");
      guard_start = reinterpret_cast<std::uintptr_t>(larger.data() + size);
      output_ = std::move(larger);
    }
    return output_.bytes().first(output_.size() - kGuardBytes).last(size);
  }

  std::vector<void*> entries_;
  Mapping input_;
  Mapping output_;
};

}  // namespace

std::unique_ptr<Code> adapt_rfaas(std::vector<void*> entries) {
  return std::make_unique<RfaasLibrary>(std::move(entries));
}

}  // namespace fallow::runtime
