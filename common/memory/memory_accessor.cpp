#include "common/memory/memory_accessor.hpp"

#include <thread>

#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::memory {
namespace {

/// How long the client may take to learn why a store has ended.
constexpr Duration kCauseWithin = 5s;

std::size_t count_parts(const wire::Layout& layout) {
  wire::require(layout.part_size > 0 && layout.size / layout.part_size <= limits::kParts,
                "a layout that cannot be");
  return (layout.size + layout.part_size - 1) / layout.part_size;
}

}  // namespace

MemoryAccessor::MemoryAccessor(const wire::Layout& layout, ClientSignaling& line,
                               std::shared_ptr<transport::Arena> arena)
    : layout_(layout),
      line_(line),
      context_{std::move(arena), "", static_cast<int>(count_parts(layout))},
      ready_(count_parts(layout)) {}

void MemoryAccessor::read(std::uint64_t offset, ByteSpan into) {
  across_parts("read", offset, into, std::mem_fn(&SegmentAccessor::read));
}

void MemoryAccessor::write(std::uint64_t offset, ByteView from) {
  across_parts("write", offset, from, std::mem_fn(&SegmentAccessor::write));
}

template <class Span, class Use>
void MemoryAccessor::across_parts(const char* what, std::uint64_t offset, Span bytes,
                                  const Use& use) {
  if (offset > size() || bytes.size() > size() - offset)
    fail(ErrorCode::invalid_argument, "a {} of {} at offset {} is past the memory's end, at {}",
         what, counted(bytes.size(), "byte"), offset, size());
  if (bytes.data() == nullptr && !bytes.empty())
    fail(ErrorCode::invalid_argument, "a {} was given NULL", what);
  line_.check();
  try {
    while (!bytes.empty()) {
      const std::size_t within = offset % layout_.part_size;
      const std::size_t count = std::min(bytes.size(), layout_.part_size - within);
      use(accessor_at(static_cast<std::uint32_t>(offset / layout_.part_size)), within,
          bytes.first(count));
      bytes = bytes.subspan(count);
      offset += count;
    }
  } catch (const transport::LinkBroken& broken) {
    explain(broken);
  }
}

void MemoryAccessor::explain(const Error& broken) {
  for (const Time deadline = Clock::now() + kCauseWithin; Clock::now() < deadline;) {
    line_.check();
    std::this_thread::sleep_for(1ms);
  }
  fail(ErrorCode::node_lost, "the leased memory is out of reach: {}", broken.what());
}

SegmentAccessor& MemoryAccessor::accessor_at(std::uint32_t part) {
  if (SegmentAccessor* accessor = ready_[part].load(std::memory_order_acquire)) return *accessor;
  const std::lock_guard lock(connecting_);
  if (ready_[part] == nullptr) {
    const std::size_t size = std::min(layout_.part_size, layout_.size - part * layout_.part_size);
    ready_[part] = accessors_
                       .emplace_back(SegmentAccessor::over(
                           connect(part), size, context_.arena.get(), [this] { line_.check(); }))
                       .get();
  }
  return *ready_[part];
}

/// The client offers one transport after another, and ends the wait if none will do.
transport::PeerConnection MemoryAccessor::connect(std::uint32_t part) {
  line_.send(wire::LinkRequest{wire::kOfMemory, part});
  for (const EventFd unused;; line_.check()) {
    const auto order = line_.take_dial(1s);
    if (!order) continue;
    try {
      context_.secret = order->offer.secret;
      const transport::Attempt attempt([this] {
        line_.check();
        return false;
      });
      return dial_peer(order->match.transport, order->offer.endpoint, context_, unused.get(),
                       attempt);
    } catch (const Error& failure) {
      line_.check();
      line_.send(wire::LinkFailed{order->match.link_id,
                                  std::string(failure.what()).substr(0, wire::kLongestSignalText)});
    }
  }
}

}  // namespace fallow::memory
