#pragma once

#include "common/worker/group/message_engine.hpp"
#include "common/worker/group/operator.hpp"

namespace fallow::group {

/// The collectives of one rank, for a group of any size. Each has one algorithm with few steps, for
/// small messages, and one that moves few bytes.
///
/// Every reduction combines only neighbouring runs of ranks, the lower on the left. So an operator
/// need not be commutative, and a result depends only on the values, their count and the group's
/// size.
class Collectives : NonMovable {
 public:
  explicit Collectives(MessageEngine& engine)
      : engine_(engine), rank_(engine.rank()), size_(engine.size()) {}

  /// `order.what` is a collective, or kReturn for an allreduce under that name.
  void run(const fallow_order& order);
  /// One huge collective must not leave the worker holding its memory.
  void trim();

 private:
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
  /// Our place among a power of two of the ranks, each of which stands for one or two.
  struct Fold {
    int size = 0;
    int pairs = 0;

    [[nodiscard]] int place_of(int rank) const {
      return rank < 2 * pairs ? rank / 2 : rank - pairs;
    }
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

  void move(const fallow_order& order);
  void begin(const fallow_order& order, std::size_t bytes);
  [[nodiscard]] Tree tree_from(int root) const;
  [[nodiscard]] int around(int steps) const { return (rank_ + steps + size_) % size_; }
  std::byte* scratch(std::size_t which, std::size_t bytes);
  static void copy(std::byte* to, const std::byte* from, std::size_t bytes);

  [[nodiscard]] Envelope envelope(int peer) const { return {peer, tag_, collective_}; }
  void send(const std::byte* data, std::size_t bytes, int to);
  void receive(std::byte* data, std::size_t bytes, int from);
  void exchange(ByteView out, int to, ByteSpan in, int from);
  void finish_started();

  void broadcast(std::byte* data, std::size_t bytes, int root);
  void broadcast_in_pieces(std::byte* data, std::size_t bytes, int root);
  void scatter(const std::byte* in, std::byte* out, std::size_t each, int root);
  void gather(const std::byte* in, std::byte* out, std::size_t each, int root);
  void allgather(const std::byte* in, std::byte* out, std::size_t each);
  void alltoall(const std::byte* in, std::byte* out, std::size_t each);
  void alltoall_in_few_steps(const std::byte* in, std::byte* out, std::size_t each);

  // In reductions.cpp.
  void reduce_as(const fallow_order& order);
  void reduce_up_tree(const Reduction& work, int root);
  void reduce_folded(Reduction work, std::optional<int> root);
  void double_up(Reduction work, const Fold& fold);
  void halve_and_collect(Reduction work, const Fold& fold, std::optional<int> root);
  void scan(const Reduction& work);

  MessageEngine& engine_;
  int rank_;
  int size_;
  std::uint32_t number_ = 0;
  int tag_ = 0;
  wire::CollectiveSignature collective_;
  std::array<Mapping, 2> scratch_;
  std::vector<Request*> started_;
};

/// Throws if there are bytes, and no memory for them; or more than a payload may have.
void check_memory(const void* memory, std::size_t count, std::size_t each, const char* name);

}  // namespace fallow::group
