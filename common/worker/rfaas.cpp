#include <sys/resource.h>

#include <cstring>
#include <limits>

#include "common/base/units.hpp"
#include "common/wire/limits.hpp"
#include "common/worker/code.hpp"
#include "common/worker/faults.hpp"
#include "common/worker/payload_buffer.hpp"

namespace fallow::worker {
namespace {

using RfaasEntry = std::uint32_t (*)(void*, std::uint32_t, void*);

constexpr std::size_t kLargestSize = std::numeric_limits<std::uint32_t>::max();

/// For a caller that takes a reply of any size, and so gives none to go by.
std::size_t generous_room(std::size_t input_size) {
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);  // It counts pages that are never touched.
  return std::min<std::size_t>(std::max(kGiB, 2 * input_size), limit.rlim_cur / 3);
}

/// Such a function may write to its input, and is not told how much room it has. So it never gets
/// the caller's own memory, and its room ends at a guard.
class RfaasLibrary final : public Code {
 public:
  explicit RfaasLibrary(std::vector<void*> entries) : entries_(std::move(entries)) {}

  int run(std::size_t function, Invocation& call) override {
    if (call.input_size > kLargestSize) {
      return fallow_fail(&call, "an rFaaS function takes less than 4 GiB of input");
    }
    void* input = input_for(call);
    const ByteSpan room = output_for(call);
    set_output_guard({room.data() + room.size(), kGuardBytes});

    const std::size_t written = reinterpret_cast<RfaasEntry>(entries_[function])(
        input, static_cast<std::uint32_t>(call.input_size), room.data());
    if (written > room.size() && written <= call.capacity()) {
      return fallow_fail(&call, "it claims to have written more than its output holds");
    }
    void* reply = fallow_reply(&call, written);
    if (reply == nullptr) return FALLOW_NO_ROOM;
    if (reply != room.data()) std::memcpy(reply, room.data(), written);
    return 0;
  }

 private:
  void* input_for(const Invocation& call) {
    if (call.owns_input()) return const_cast<void*>(call.input);
    if (input_.size() <= call.input_size) input_ = Mapping::for_payload(call.input_size + 1);
    return std::memcpy(input_.data(), call.input, call.input_size);
  }

  ByteSpan output_for(Invocation& call) {
    const bool is_open = call.capacity() == limits::kPayload;
    if (const ByteSpan room = is_open ? ByteSpan() : call.guarded_room(); !room.empty())
      return room;
    const std::size_t wanted = is_open ? generous_room(call.input_size) : call.capacity();
    const std::size_t size =
        round_up(std::clamp<std::size_t>(wanted, 1, kLargestSize), page_size());
    if (output_.size() < size + kGuardBytes) {
      Mapping larger = Mapping::anonymous(size + kGuardBytes);
      larger.guard_end(kGuardBytes);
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

}  // namespace fallow::worker
