#include <bit>
#include <ranges>

#include "common/worker/group/collectives.hpp"
#include "common/worker/group/operator.hpp"

namespace fallow::group {
namespace {

/// From here it pays for each rank to combine only its share of the values.
constexpr std::size_t kLargeReduction = 64 * kKiB;
/// A large scan goes down the ranks in pieces of this size.
constexpr std::size_t kScanPiece = 128 * kKiB;

/// Our place among a power of two of the ranks, each of which stands for one or two.
struct Fold {
  int size = 0;
  int pairs = 0;

  [[nodiscard]] int place_of(int rank) const { return rank < 2 * pairs ? rank / 2 : rank - pairs; }
  [[nodiscard]] int rank_at(int place) const {
    return place < pairs ? 2 * place + 1 : place + pairs;
  }
};
struct Reduction {
  const std::byte* in;
  std::byte* out;
  std::size_t count;
  const Operator& op;

  [[nodiscard]] std::size_t bytes(std::size_t values) const { return values * op.value_bytes(); }
};

class Reductions {
 public:
  explicit Reductions(CollectiveChannel& channel)
      : channel_(channel), rank_(channel.rank()), size_(channel.size()) {}

  void run(const fallow_order& order);

 private:
  void reduce_up_tree(const Reduction& work, int root);
  void reduce_folded(Reduction work, std::optional<int> root);
  void double_up(Reduction work, const Fold& fold);
  void halve_and_collect(Reduction work, const Fold& fold, std::optional<int> root);
  void scan(const Reduction& work);

  CollectiveChannel& channel_;
  int rank_;
  int size_;
};

void Reductions::run(const fallow_order& order) {
  const bool is_barrier = order.what == FALLOW_DETAIL_BARRIER;
  const Operator op(is_barrier ? FALLOW_INT8 : order.type, is_barrier ? FALLOW_SUM : order.op);
  Reduction work{static_cast<const std::byte*>(order.in), static_cast<std::byte*>(order.out),
                 order.count, op};
  const bool has_root = order.what == FALLOW_DETAIL_REDUCE;
  check_memory(work.in, work.count, op.value_bytes(), "in");
  const std::size_t bytes = work.bytes(work.count);
  if (has_root && rank_ != order.peer) work.out = channel_.scratch(1, bytes);
  check_memory(work.out, work.count, op.value_bytes(), "out");
  channel_.check_apart({work.in, bytes}, true);
  channel_.check_apart({work.out, bytes}, false);
  if (work.in != work.out && overlap({work.in, bytes}, {work.out, bytes}))
    fail(ErrorCode::invalid_argument, "`in` and `out` overlap. Give the same memory, or two apart");
  channel_.begin(order, bytes);
  if (size_ == 1) return copy_bytes(work.out, work.in, bytes);
  if (order.what == FALLOW_DETAIL_SCAN) return scan(work);
  if (has_root && bytes < kLargeReduction) return reduce_up_tree(work, order.peer);
  reduce_folded(work, has_root ? std::optional(order.peer) : std::nullopt);
}

void Reductions::reduce_up_tree(const Reduction& work, int root) {
  const auto tree = channel_.tree_from(root);
  const std::size_t bytes = work.bytes(work.count);
  const std::byte* ours = work.in;
  for (const auto& child : std::span(tree.children).first(tree.count) | std::views::reverse) {
    std::byte* theirs = channel_.scratch(0, bytes);
    channel_.receive(theirs, bytes, child.head);
    const bool is_lower = child.head < rank_;
    work.op.apply(is_lower ? theirs : ours, is_lower ? ours : theirs, work.out, work.count);
    ours = work.out;
  }
  if (tree.parent >= 0) channel_.send(ours, bytes, tree.parent);
}

/// With no root, every rank gets the result.
void Reductions::reduce_folded(Reduction work, std::optional<int> root) {
  const auto power = static_cast<int>(std::bit_floor(static_cast<unsigned>(size_)));
  const Fold fold{power, size_ - power};
  const std::size_t bytes = work.bytes(work.count);
  const bool is_paired = rank_ < 2 * fold.pairs;
  if (is_paired && rank_ % 2 == 0) {
    channel_.send(work.in, bytes, rank_ + 1);
    if (root.value_or(rank_) == rank_) channel_.receive(work.out, bytes, rank_ + 1);
    return;
  }
  if (is_paired) {
    channel_.receive(channel_.scratch(0, bytes), bytes, rank_ - 1);
    work.op.apply(channel_.scratch(0, bytes), work.in, work.out, work.count);
    work.in = work.out;
  }
  bytes < kLargeReduction ? double_up(work, fold) : halve_and_collect(work, fold, root);
  if (is_paired && root.value_or(rank_ - 1) == rank_ - 1) channel_.send(work.out, bytes, rank_ - 1);
}

void Reductions::double_up(Reduction work, const Fold& fold) {
  const std::size_t bytes = work.bytes(work.count);
  std::byte* theirs = channel_.scratch(0, bytes);
  const int place = fold.place_of(rank_);
  for (int bit = 1; bit < fold.size; bit *= 2, work.in = work.out) {
    const int partner = fold.rank_at(place ^ bit);
    channel_.exchange({work.in, bytes}, partner, {theirs, bytes}, partner);
    const bool is_lower = partner < rank_;
    work.op.apply(is_lower ? theirs : work.in, is_lower ? work.in : theirs, work.out, work.count);
  }
}

/// Rabenseifner's: partners split the values that are left between them, and then retrace their
/// steps.
void Reductions::halve_and_collect(Reduction work, const Fold& fold, std::optional<int> root) {
  struct Step {
    ByteSpan kept;
    ByteSpan given;
  };
  std::array<Step, 16> steps;
  std::size_t taken = 0;
  const int place = fold.place_of(rank_);
  ByteSpan left(work.out, work.bytes(work.count));
  for (int bit = 1; bit < fold.size; bit *= 2, work.in = work.out) {
    const int partner = fold.rank_at(place ^ bit);
    const bool is_lower = partner < rank_;
    const std::size_t half = work.bytes(left.size() / work.op.value_bytes() / 2);
    const Step step = is_lower ? Step{left.subspan(half), left.first(half)}
                               : Step{left.first(half), left.subspan(half)};
    const auto ours = [&](ByteSpan part) { return work.in + (part.data() - work.out); };
    // While `out` is free it can take them, which spares the cache a third array.
    std::byte* theirs = work.in != work.out && work.op.is_built_in()
                            ? step.kept.data()
                            : channel_.scratch(0, step.kept.size());
    channel_.exchange({ours(step.given), step.given.size()}, partner, {theirs, step.kept.size()},
                      partner);
    work.op.apply(is_lower ? theirs : ours(step.kept), is_lower ? ours(step.kept) : theirs,
                  step.kept.data(), step.kept.size() / work.op.value_bytes());
    steps.at(taken++) = step;
    left = step.kept;
  }
  for (int bit = fold.size / 2; bit > 0; bit /= 2) {
    const auto& [kept, given] = steps.at(--taken);
    const int partner = fold.rank_at(place ^ bit);
    if (root && ((fold.place_of(*root) ^ place) & bit) != 0)
      return channel_.send(kept.data(), kept.size(), partner);
    channel_.exchange(kept, root ? FALLOW_NOBODY : partner, given, partner);
  }
}

void Reductions::scan(const Reduction& work) {
  const auto rank_or_nobody = [this](int rank) {
    return rank >= 0 && rank < size_ ? rank : FALLOW_NOBODY;
  };
  const std::size_t bytes = work.bytes(work.count);
  copy_bytes(work.out, work.in, bytes);
  if (bytes < kScanPiece) {
    std::byte* theirs = channel_.scratch(0, bytes);
    for (int step = 1; step < size_; step *= 2) {
      channel_.exchange({work.out, bytes}, rank_or_nobody(rank_ + step), {theirs, bytes},
                        rank_or_nobody(rank_ - step));
      if (rank_ >= step) work.op.apply(theirs, work.out, work.out, work.count);
    }
    return;
  }
  const std::size_t most = std::max<std::size_t>(kScanPiece / work.op.value_bytes(), 1);
  std::byte* theirs = channel_.scratch(0, work.bytes(most));
  for (std::size_t done = 0; done < work.count; done += most) {
    const std::size_t count = std::min(most, work.count - done);
    std::byte* ours = work.out + work.bytes(done);
    channel_.receive(theirs, work.bytes(count), rank_or_nobody(rank_ - 1));
    if (rank_ > 0) work.op.apply(theirs, ours, ours, count);
    channel_.send(ours, work.bytes(count), rank_or_nobody(rank_ + 1));
  }
}

}  // namespace

void run_reduction(CollectiveChannel& channel, const fallow_order& order) {
  Reductions(channel).run(order);
}

}  // namespace fallow::group
