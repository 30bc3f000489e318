#pragma once

#include <optional>
#include <string>
#include <utility>

#include "common/base/units.hpp"
#include "common/transport/ring_layout.hpp"

/// Shares out the process's locked-memory limit: half for channels and their queues, half for
/// payloads, so that Buffers cannot take what the next channel needs.
namespace fallow::transport {

/// Nothing if the process may lock any amount.
std::optional<Bytes> locked_memory_limit();

/// The roomiest level at which `channels` channels fit their half of `limit`.
Level level_within(std::optional<Bytes> limit, int channels);

/// The limit and how to raise it, as the end of a message.
std::string locked_memory_advice();

/// A part of the half that payloads may pin.
class LockedShare {
 public:
  LockedShare() = default;
  LockedShare(LockedShare&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  LockedShare& operator=(LockedShare&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~LockedShare();

  static std::optional<LockedShare> take(Bytes bytes);

 private:
  Bytes bytes_ = 0;
};

}  // namespace fallow::transport
