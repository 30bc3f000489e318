#pragma once

#include <vector>

#include "common/base/mapping.hpp"

namespace fallow::transport::tcp {

/// What a socket has not taken yet, in order: copies of frames, and payloads that stay where their
/// owners have them.
class SendQueue {
 public:
  [[nodiscard]] bool empty() const { return copies_.empty() && borrowed_.empty(); }

  void copy(ByteView bytes) { copies_.insert(copies_.end(), bytes.begin(), bytes.end()); }
  void borrow(ByteView bytes, const void* owner);
  /// Reads no more of that owner's bytes. Zeros go in their place.
  void withdraw(const void* owner);

  /// Writes what the socket takes at once of the queue, and then of `last`, whose rest is copied.
  /// Returns how many bytes that was, or -1 with errno set.
  std::ptrdiff_t write(int socket, ByteView last = {});
  void clear();

 private:
  struct Borrowed {
    std::size_t after;       ///< How many of the copied bytes go before it.
    const std::byte* bytes;  ///< Null once it is withdrawn.
    std::size_t size;
    const void* owner;
  };

  /// Returns how many of them were past the queue's end.
  std::size_t drop(std::size_t count);

  std::vector<std::byte> copies_;
  std::vector<Borrowed> borrowed_;
};

}  // namespace fallow::transport::tcp
