#pragma once

#include <atomic>

#include "common/base/fd.hpp"
#include "common/base/mapping.hpp"

namespace fallow::memory {

/// One part of a memory lease, in a memfd that its store and those on the same machine map.
class MemorySegment {
 public:
  /// Takes all of its pages now, as zeros, so that they count against the caller's limit.
  static MemorySegment make(std::size_t size);
  explicit MemorySegment(Fd file);

  [[nodiscard]] int fd() const { return file_.get(); }
  [[nodiscard]] ByteSpan bytes() const;

  /// Frees its pages, whoever else has it mapped.
  void clear_out() const noexcept;
  /// If it is false after a copy, the copy was of the real bytes.
  [[nodiscard]] bool is_cleared_out() const;

 private:
  [[nodiscard]] std::atomic<std::uint32_t>& mark() const;

  Fd file_;
  Mapping memory_;
};

}  // namespace fallow::memory
