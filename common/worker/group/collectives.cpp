#include "common/worker/group/collectives.hpp"

#include <ranges>

#include "common/wire/limits.hpp"
#include "common/worker/group/signature.hpp"

namespace fallow::group {
namespace {

// Where the algorithms change. The last three are of one rank's bytes.
constexpr std::size_t kLargeBroadcast = 256 * kKiB;
constexpr std::size_t kLargeScatter = 4 * kKiB;
constexpr std::size_t kLargeAllgather = 16 * kKiB;
constexpr std::size_t kLargeAlltoall = 256;

std::size_t times(int ranks, std::size_t each) { return static_cast<std::size_t>(ranks) * each; }

}  // namespace

void check_memory(const void* memory, std::size_t count, std::size_t each, const char* name) {
  if (count > limits::kPayload / each) [[unlikely]]
    fail(ErrorCode::limit_exceeded, "`{}` would be past the limit of {}. Split the data", name,
         format_bytes(limits::kPayload));
  if (memory == nullptr && count > 0) [[unlikely]]
    fail(ErrorCode::invalid_argument, "`{}` is NULL", name);
}

void Collectives::run(const fallow_order& order) {
  if (order.peer < 0 || order.peer >= size_)
    fail(ErrorCode::invalid_argument, "the root is {}, and the ranks are 0 to {}", order.peer,
         size_ - 1);
  const bool only_moves =
      order.what >= FALLOW_DETAIL_BROADCAST && order.what <= FALLOW_DETAIL_ALLTOALL;
  only_moves ? move(order) : reduce_as(order);
}

void Collectives::move(const fallow_order& order) {
  const auto* in = static_cast<const std::byte*>(order.in);
  auto* out = static_cast<std::byte*>(order.out);
  const std::size_t each = order.count;
  const int what = order.what;
  const bool is_root = rank_ == order.peer;
  const auto all = static_cast<std::size_t>(size_);
  const bool takes_all = what == FALLOW_DETAIL_SCATTER || what == FALLOW_DETAIL_ALLTOALL;
  const bool gives_all = what != FALLOW_DETAIL_SCATTER && what != FALLOW_DETAIL_BROADCAST;
  const std::size_t taken = takes_all ? all : 1;
  const std::size_t given = gives_all ? all : 1;
  const std::size_t ins = what == FALLOW_DETAIL_SCATTER && !is_root ? 0 : taken;
  const std::size_t outs = what == FALLOW_DETAIL_GATHER && !is_root ? 0 : given;
  if (ins > 0) check_memory(in, each, ins, "in");
  if (outs > 0) check_memory(out, each, outs, "out");
  engine_.check_apart({in, ins * each}, true);
  const bool only_reads = what == FALLOW_DETAIL_BROADCAST && is_root;
  engine_.check_apart({out, outs * each}, only_reads);
  std::vector<std::byte> original;
  if (what != FALLOW_DETAIL_BROADCAST && overlap({in, ins * each}, {out, outs * each})) {
    original.assign(in, in + ins * each);
    in = original.data();
  }
  begin(order, each);
  switch (what) {
    case FALLOW_DETAIL_BROADCAST: return broadcast(out, each, order.peer);
    case FALLOW_DETAIL_SCATTER: return scatter(in, out, each, order.peer);
    case FALLOW_DETAIL_GATHER: return gather(in, out, each, order.peer);
    case FALLOW_DETAIL_ALLGATHER: return allgather(in, out, each);
    default: return alltoall(in, out, each);
  }
}

void Collectives::begin(const fallow_order& order, std::size_t bytes) {
  tag_ = collective_tag(number_++);
  collective_ = signature_for(order, bytes);
}

// What the algorithms are made of.

Collectives::Tree Collectives::tree_from(int root) const {
  Tree tree{{root, 0, size_}};
  for (Branch ours = tree.own; ours.last - ours.first > 1;) {
    const int middle = (ours.first + ours.last) / 2;
    const bool is_low = ours.head < middle;
    const Branch kept{ours.head, is_low ? ours.first : middle, is_low ? middle : ours.last};
    const Branch other =
        is_low ? Branch{middle, middle, ours.last} : Branch{ours.first, ours.first, middle};
    if (rank_ == ours.head) tree.children.at(tree.count++) = other;
    if (rank_ == other.head) tree = {other, ours.head};
    ours = rank_ >= other.first && rank_ < other.last ? other : kept;
  }
  return tree;
}

std::byte* Collectives::scratch(std::size_t which, std::size_t bytes) {
  Mapping& memory = scratch_.at(which);
  if (bytes > memory.size()) memory = Mapping::anonymous(bytes);
  return memory.data();
}

void Collectives::trim() {
  for (Mapping& memory : scratch_) {
    if (memory.size() > 16 * kMiB) memory = {};
  }
}

void Collectives::copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes > 0 && to != from) std::memmove(to, from, bytes);
}

void Collectives::send(const std::byte* data, std::size_t bytes, int to) {
  engine_.send_and_wait({data, bytes}, envelope(to));
}

void Collectives::receive(std::byte* data, std::size_t bytes, int from) {
  Request& request = engine_.receive({data, bytes}, envelope(from));
  engine_.wait(request);
  engine_.release(request);
}

void Collectives::exchange(ByteView out, int to, ByteSpan in, int from) {
  Request& request = engine_.receive(in, envelope(from));
  engine_.send_and_wait(out, envelope(to));
  engine_.wait(request);
  engine_.release(request);
}

void Collectives::finish_started() {
  for (Request* request : started_) {
    engine_.wait(*request);
    engine_.release(*request);
  }
  started_.clear();
}

// Those that only move bytes.

void Collectives::broadcast(std::byte* data, std::size_t bytes, int root) {
  if (bytes >= kLargeBroadcast && size_ > 2) return broadcast_in_pieces(data, bytes, root);
  const Tree tree = tree_from(root);
  if (tree.parent >= 0) receive(data, bytes, tree.parent);
  for (const Branch& child : std::span(tree.children).first(tree.count))
    started_.push_back(&engine_.send({data, bytes}, envelope(child.head)));
  finish_started();
}

/// Each rank gets one piece from the root, and the others from its neighbour in a ring.
void Collectives::broadcast_in_pieces(std::byte* data, std::size_t bytes, int root) {
  const auto piece = [&](int rank) {
    const auto start = [&](int at) { return times(at, bytes) / static_cast<std::size_t>(size_); };
    return ByteSpan(data + start(rank), data + start(rank + 1));
  };
  for (int step = 1; step < size_ && rank_ == root; ++step)
    started_.push_back(&engine_.send(piece(around(step)), envelope(around(step))));
  if (rank_ != root) started_.push_back(&engine_.receive(piece(rank_), envelope(root)));
  finish_started();
  for (int step = 0; step + 1 < size_; ++step)
    exchange(piece(around(-step)), around(1) == root ? FALLOW_NOBODY : around(1),
             piece(around(-step - 1)), rank_ == root ? FALLOW_NOBODY : around(-1));
}

void Collectives::scatter(const std::byte* in, std::byte* out, std::size_t each, int root) {
  if (each >= kLargeScatter) {
    if (rank_ != root) return receive(out, each, root);
    for (int step = 1; step < size_; ++step)
      started_.push_back(
          &engine_.send({in + times(around(step), each), each}, envelope(around(step))));
    finish_started();
    return copy(out, in + times(rank_, each), each);
  }
  const Tree tree = tree_from(root);
  if (tree.parent >= 0) {
    const std::size_t bytes = times(tree.own.last - tree.own.first, each);
    in = scratch(0, bytes);
    receive(scratch(0, bytes), bytes, tree.parent);
  }
  for (const Branch& child : std::span(tree.children).first(tree.count))
    send(in + times(child.first - tree.own.first, each), times(child.last - child.first, each),
         child.head);
  copy(out, in + times(rank_ - tree.own.first, each), each);
}

void Collectives::gather(const std::byte* in, std::byte* out, std::size_t each, int root) {
  if (each >= kLargeScatter) {
    if (rank_ != root) return send(in, each, root);
    copy(out + times(rank_, each), in, each);
    for (int step = 1; step < size_; ++step)
      started_.push_back(
          &engine_.receive({out + times(around(step), each), each}, envelope(around(step))));
    return finish_started();
  }
  const Tree tree = tree_from(root);
  const std::size_t bytes = times(tree.own.last - tree.own.first, each);
  if (tree.parent >= 0) out = scratch(0, bytes);
  copy(out + times(rank_ - tree.own.first, each), in, each);
  for (const Branch& child : std::span(tree.children).first(tree.count) | std::views::reverse)
    receive(out + times(child.first - tree.own.first, each), times(child.last - child.first, each),
            child.head);
  if (tree.parent >= 0) send(out, bytes, tree.parent);
}

void Collectives::allgather(const std::byte* in, std::byte* out, std::size_t each) {
  if (each >= kLargeAllgather) {
    const auto block = [&](int step) { return ByteSpan(out + times(around(step), each), each); };
    copy(block(0).data(), in, each);
    for (int step = 0; step + 1 < size_; ++step)
      exchange(block(-step), around(1), block(-step - 1), around(-1));
    return;
  }
  // Bruck's: the blocks from our own on, twice as many after each step.
  std::byte* blocks = scratch(0, times(size_, each));
  copy(blocks, in, each);
  for (int have = 1; have < size_; have *= 2) {
    const std::size_t bytes = times(std::min(have, size_ - have), each);
    exchange({blocks, bytes}, around(-have), {blocks + times(have, each), bytes}, around(have));
  }
  copy(out + times(rank_, each), blocks, times(size_ - rank_, each));
  copy(out, blocks + times(size_ - rank_, each), times(rank_, each));
}

void Collectives::alltoall(const std::byte* in, std::byte* out, std::size_t each) {
  if (each < kLargeAlltoall) return alltoall_in_few_steps(in, out, each);
  if (const std::size_t all = times(size_, each); overlap({in, all}, {out, all})) {
    copy(scratch(0, all), in, all);
    in = scratch(0, all);
  }
  copy(out + times(rank_, each), in + times(rank_, each), each);
  for (int step = 1; step < size_; ++step)
    exchange({in + times(around(step), each), each}, around(step),
             {out + times(around(-step), each), each}, around(-step));
}

/// Bruck's: a block that has `i` ranks to go makes one hop for each bit of `i`.
void Collectives::alltoall_in_few_steps(const std::byte* in, std::byte* out, std::size_t each) {
  std::byte* blocks = scratch(0, times(size_, each));
  std::byte* leaving = scratch(1, times(2 * size_, each));
  std::byte* coming = leaving + times(size_, each);
  for (int i = 0; i < size_; ++i) copy(blocks + times(i, each), in + times(around(i), each), each);
  for (int hop = 1; hop < size_; hop *= 2) {
    int count = 0;
    for (int i = hop; i < size_; i = (i + 1) | hop)
      copy(leaving + times(count++, each), blocks + times(i, each), each);
    exchange({leaving, times(count, each)}, around(hop), {coming, times(count, each)},
             around(-hop));
    count = 0;
    for (int i = hop; i < size_; i = (i + 1) | hop)
      copy(blocks + times(i, each), coming + times(count++, each), each);
  }
  for (int i = 0; i < size_; ++i)
    copy(out + times(around(-i), each), blocks + times(i, each), each);
}

}  // namespace fallow::group
