#include <ranges>

#include "common/worker/group/collectives.hpp"

namespace fallow::group {
namespace {

// Where the algorithms change. The last three are of one rank's bytes.
constexpr std::size_t kLargeBroadcast = 256 * kKiB;
constexpr std::size_t kLargeScatter = 4 * kKiB;
constexpr std::size_t kLargeAllgather = 16 * kKiB;
constexpr std::size_t kLargeAlltoall = 256;

std::size_t times(int ranks, std::size_t each) { return static_cast<std::size_t>(ranks) * each; }

class Transfers {
 public:
  explicit Transfers(CollectiveChannel& channel)
      : channel_(channel), rank_(channel.rank()), size_(channel.size()) {}

  void run(const fallow_order& order);

 private:
  void broadcast(std::byte* data, std::size_t bytes, int root);
  void broadcast_in_pieces(std::byte* data, std::size_t bytes, int root);
  void scatter(const std::byte* in, std::byte* out, std::size_t each, int root);
  void gather(const std::byte* in, std::byte* out, std::size_t each, int root);
  void allgather(const std::byte* in, std::byte* out, std::size_t each);
  void alltoall(const std::byte* in, std::byte* out, std::size_t each);
  void alltoall_in_few_steps(const std::byte* in, std::byte* out, std::size_t each);

  CollectiveChannel& channel_;
  int rank_;
  int size_;
};

void Transfers::run(const fallow_order& order) {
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
  channel_.check_apart({in, ins * each}, true);
  const bool only_reads = what == FALLOW_DETAIL_BROADCAST && is_root;
  channel_.check_apart({out, outs * each}, only_reads);
  std::vector<std::byte> original;
  if (what != FALLOW_DETAIL_BROADCAST && overlap({in, ins * each}, {out, outs * each})) {
    original.assign(in, in + ins * each);
    in = original.data();
  }
  channel_.begin(order, each);
  switch (what) {
    case FALLOW_DETAIL_BROADCAST: return broadcast(out, each, order.peer);
    case FALLOW_DETAIL_SCATTER: return scatter(in, out, each, order.peer);
    case FALLOW_DETAIL_GATHER: return gather(in, out, each, order.peer);
    case FALLOW_DETAIL_ALLGATHER: return allgather(in, out, each);
    default: return alltoall(in, out, each);
  }
}

void Transfers::broadcast(std::byte* data, std::size_t bytes, int root) {
  if (bytes >= kLargeBroadcast && size_ > 2) return broadcast_in_pieces(data, bytes, root);
  const auto tree = channel_.tree_from(root);
  if (tree.parent >= 0) channel_.receive(data, bytes, tree.parent);
  for (const auto& child : std::span(tree.children).first(tree.count))
    channel_.start_send({data, bytes}, child.head);
  channel_.finish_started();
}

/// Each rank gets one piece from the root, and the others from its neighbour in a ring.
void Transfers::broadcast_in_pieces(std::byte* data, std::size_t bytes, int root) {
  const auto piece = [&](int rank) {
    const auto start = [&](int at) { return times(at, bytes) / static_cast<std::size_t>(size_); };
    return ByteSpan(data + start(rank), data + start(rank + 1));
  };
  for (int step = 1; step < size_ && rank_ == root; ++step)
    channel_.start_send(piece(channel_.around(step)), channel_.around(step));
  if (rank_ != root) channel_.start_receive(piece(rank_), root);
  channel_.finish_started();
  for (int step = 0; step + 1 < size_; ++step)
    channel_.exchange(piece(channel_.around(-step)),
                      channel_.around(1) == root ? FALLOW_NOBODY : channel_.around(1),
                      piece(channel_.around(-step - 1)),
                      rank_ == root ? FALLOW_NOBODY : channel_.around(-1));
}

void Transfers::scatter(const std::byte* in, std::byte* out, std::size_t each, int root) {
  if (each >= kLargeScatter) {
    if (rank_ != root) return channel_.receive(out, each, root);
    for (int step = 1; step < size_; ++step)
      channel_.start_send({in + times(channel_.around(step), each), each}, channel_.around(step));
    channel_.finish_started();
    return copy_bytes(out, in + times(rank_, each), each);
  }
  const auto tree = channel_.tree_from(root);
  if (tree.parent >= 0) {
    const std::size_t bytes = times(tree.own.last - tree.own.first, each);
    in = channel_.scratch(0, bytes);
    channel_.receive(channel_.scratch(0, bytes), bytes, tree.parent);
  }
  for (const auto& child : std::span(tree.children).first(tree.count))
    channel_.send(in + times(child.first - tree.own.first, each),
                  times(child.last - child.first, each), child.head);
  copy_bytes(out, in + times(rank_ - tree.own.first, each), each);
}

void Transfers::gather(const std::byte* in, std::byte* out, std::size_t each, int root) {
  if (each >= kLargeScatter) {
    if (rank_ != root) return channel_.send(in, each, root);
    copy_bytes(out + times(rank_, each), in, each);
    for (int step = 1; step < size_; ++step)
      channel_.start_receive({out + times(channel_.around(step), each), each},
                             channel_.around(step));
    return channel_.finish_started();
  }
  const auto tree = channel_.tree_from(root);
  const std::size_t bytes = times(tree.own.last - tree.own.first, each);
  if (tree.parent >= 0) out = channel_.scratch(0, bytes);
  copy_bytes(out + times(rank_ - tree.own.first, each), in, each);
  for (const auto& child : std::span(tree.children).first(tree.count) | std::views::reverse)
    channel_.receive(out + times(child.first - tree.own.first, each),
                     times(child.last - child.first, each), child.head);
  if (tree.parent >= 0) channel_.send(out, bytes, tree.parent);
}

void Transfers::allgather(const std::byte* in, std::byte* out, std::size_t each) {
  if (each >= kLargeAllgather) {
    const auto block = [&](int step) {
      return ByteSpan(out + times(channel_.around(step), each), each);
    };
    copy_bytes(block(0).data(), in, each);
    for (int step = 0; step + 1 < size_; ++step)
      channel_.exchange(block(-step), channel_.around(1), block(-step - 1), channel_.around(-1));
    return;
  }
  // Bruck's: the blocks from our own on, twice as many after each step.
  std::byte* blocks = channel_.scratch(0, times(size_, each));
  copy_bytes(blocks, in, each);
  for (int have = 1; have < size_; have *= 2) {
    const std::size_t bytes = times(std::min(have, size_ - have), each);
    channel_.exchange({blocks, bytes}, channel_.around(-have), {blocks + times(have, each), bytes},
                      channel_.around(have));
  }
  copy_bytes(out + times(rank_, each), blocks, times(size_ - rank_, each));
  copy_bytes(out, blocks + times(size_ - rank_, each), times(rank_, each));
}

void Transfers::alltoall(const std::byte* in, std::byte* out, std::size_t each) {
  if (each < kLargeAlltoall) return alltoall_in_few_steps(in, out, each);
  if (const std::size_t all = times(size_, each); overlap({in, all}, {out, all})) {
    copy_bytes(channel_.scratch(0, all), in, all);
    in = channel_.scratch(0, all);
  }
  copy_bytes(out + times(rank_, each), in + times(rank_, each), each);
  for (int step = 1; step < size_; ++step)
    channel_.exchange({in + times(channel_.around(step), each), each}, channel_.around(step),
                      {out + times(channel_.around(-step), each), each}, channel_.around(-step));
}

/// Bruck's: a block that has `i` ranks to go makes one hop for each bit of `i`.
void Transfers::alltoall_in_few_steps(const std::byte* in, std::byte* out, std::size_t each) {
  std::byte* blocks = channel_.scratch(0, times(size_, each));
  std::byte* leaving = channel_.scratch(1, times(2 * size_, each));
  std::byte* coming = leaving + times(size_, each);
  for (int i = 0; i < size_; ++i)
    copy_bytes(blocks + times(i, each), in + times(channel_.around(i), each), each);
  for (int hop = 1; hop < size_; hop *= 2) {
    int count = 0;
    for (int i = hop; i < size_; i = (i + 1) | hop)
      copy_bytes(leaving + times(count++, each), blocks + times(i, each), each);
    channel_.exchange({leaving, times(count, each)}, channel_.around(hop),
                      {coming, times(count, each)}, channel_.around(-hop));
    count = 0;
    for (int i = hop; i < size_; i = (i + 1) | hop)
      copy_bytes(blocks + times(i, each), coming + times(count++, each), each);
  }
  for (int i = 0; i < size_; ++i)
    copy_bytes(out + times(channel_.around(-i), each), blocks + times(i, each), each);
}

}  // namespace

void run_transfer(CollectiveChannel& channel, const fallow_order& order) {
  Transfers(channel).run(order);
}

}  // namespace fallow::group
