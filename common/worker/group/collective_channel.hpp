#pragma once

#include <fallow/function.h>

#include <cstring>

#include "common/worker/group/message_engine.hpp"

namespace fallow::group {

/// The messages and the scratch memory of one rank's collectives. The algorithms, in transfers.cpp
/// and reductions.cpp, keep no state of their own.
class CollectiveChannel : NonMovable {
 public:
  /// The ranks from `first` to before `last`, which are reached through `head`.
  struct Branch {
    int head = 0;
    int first = 0;
    int last = 0;
  };
  /// Our place in a tree that halves the ranks, so that each branch is a run of them.
  struct Tree {
    Branch own;
    int parent = -1;
    std::array<Branch, 16> children{};  ///< The largest first.
    std::size_t count = 0;
  };

  explicit CollectiveChannel(MessageEngine& engine)
      : engine_(engine), rank_(engine.rank()), size_(engine.size()) {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  void check_apart(ByteView bytes, bool is_read) const { engine_.check_apart(bytes, is_read); }

  void begin(const fallow_order& order, std::size_t bytes);
  [[nodiscard]] Tree tree_from(int root) const;
  [[nodiscard]] int around(int steps) const { return (rank_ + steps + size_) % size_; }
  std::byte* scratch(std::size_t which, std::size_t bytes);

  void send(const std::byte* data, std::size_t bytes, int to);
  void receive(std::byte* data, std::size_t bytes, int from);
  void exchange(ByteView out, int to, ByteSpan in, int from);
  void start_send(ByteView out, int to) { started_.push_back(&engine_.send(out, envelope(to))); }
  void start_receive(ByteSpan in, int from) {
    started_.push_back(&engine_.receive(in, envelope(from)));
  }
  void finish_started();

  /// One huge collective must not leave the worker holding its memory.
  void trim();

 private:
  [[nodiscard]] Envelope envelope(int peer) const { return {peer, tag_, collective_}; }

  MessageEngine& engine_;
  int rank_;
  int size_;
  std::uint32_t number_ = 0;
  int tag_ = 0;
  wire::CollectiveSignature collective_;
  std::array<Mapping, 2> scratch_;
  std::vector<Request*> started_;
};

inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes > 0 && to != from) std::memmove(to, from, bytes);
}

/// Throws if there are bytes, and no memory for them; or more than a payload may have.
void check_memory(const void* memory, std::size_t count, std::size_t each, const char* name);

}  // namespace fallow::group
