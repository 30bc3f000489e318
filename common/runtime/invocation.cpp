#include "common/runtime/invocation.hpp"

#include <cstring>

namespace fallow::runtime {
namespace {

constexpr std::size_t kLongestMessage = 4096;

}  // namespace

Invocation::Invocation() : fallow_call{} {
  static constexpr fallow_services kServices{sizeof(fallow_services), resize_reply, record_failure,
                                             redeem};
  size = sizeof(fallow_call);
  services = &kServices;
  message_.reserve(kLongestMessage);
}

void* Invocation::resize_reply(fallow_call* call, std::size_t size) noexcept {
  auto& self = *static_cast<Invocation*>(call);
  if (size > self.capacity_ || size > self.room_.size()) [[unlikely]] {
    const ByteSpan room = size > self.capacity_ ? ByteSpan() : self.move_reply(size);
    if (room.empty()) {
      self.refused_size_ = size;
      return nullptr;
    }
    self.room_ = room;
  }
  self.reply_size_ = size;
  self.refused_size_ = 0;
  return self.room_.data();
}

int Invocation::record_failure(fallow_call* call, const char* message) noexcept {
  if (message != nullptr) {
    static_cast<Invocation*>(call)->message_.assign(message, strnlen(message, kLongestMessage));
  }
  return 1;
}

void* Invocation::redeem(fallow_call* call, const void* ticket) noexcept {
  wire::Ticket copy;
  std::memcpy(static_cast<void*>(&copy), ticket, sizeof copy);
  return static_cast<Invocation*>(call)->borrow(copy);
}

}  // namespace fallow::runtime
