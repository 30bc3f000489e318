#pragma once

#include "common/memory/segment_accessor.hpp"
#include "common/wire/signaling.hpp"

namespace fallow::memory {

/// How one who uses leased memory talks to the client that holds it.
class ClientSignaling : NonMovable {
 public:
  virtual ~ClientSignaling() = default;

  virtual void send(const wire::WorkerSignal& signal) = 0;
  /// Waits for at most that long, and less if the memory goes.
  virtual std::optional<wire::Dial> take_dial(Duration most) = 0;
  /// Throws if the memory has gone, or cannot be reached.
  virtual void check() = 0;
};

/// Reads and writes a memory lease by offset, and connects to each part on first use. As
/// thread-safe as its line.
class MemoryAccessor : NonMovable {
 public:
  MemoryAccessor(const wire::Layout& layout, ClientSignaling& line,
                 std::shared_ptr<transport::Arena> arena);

  [[nodiscard]] std::uint64_t size() const { return layout_.size; }
  void read(std::uint64_t offset, ByteSpan into);
  void write(std::uint64_t offset, ByteView from);
  /// Connects now.
  void open(std::uint32_t part) { accessor_at(part); }

 private:
  template <class Span, class Use>
  void across_parts(const char* what, std::uint64_t offset, Span bytes, const Use& use);
  SegmentAccessor& accessor_at(std::uint32_t part);
  transport::PeerConnection connect(std::uint32_t part);
  [[noreturn]] void explain(const Error& broken);

  wire::Layout layout_;
  ClientSignaling& line_;
  std::mutex connecting_;
  transport::DialContext context_;
  std::vector<std::unique_ptr<SegmentAccessor>> accessors_;
  std::vector<std::atomic<SegmentAccessor*>> ready_;
};

}  // namespace fallow::memory
