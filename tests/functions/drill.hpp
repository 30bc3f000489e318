#pragma once

// Every collective, on either side of the sizes at which its algorithm changes. Fallow and Open MPI
// both run it, and must print the same.
#include <fallow/function.h>

#include <array>
#include <cstring>
#include <string>
#include <vector>

namespace drill {

using Bytes = std::vector<unsigned char>;

enum class Move { broadcast, scatter, gather, allgather, alltoall };
enum class Fold { reduce, allreduce, scan };

/// The built-in operators are numbered from 1, as in <fallow/function.h>.
constexpr int kCompose = 0;

/// The map x -> scale * x + shift. Composing these is associative, and not commutative.
struct Affine {
  std::uint32_t scale;
  std::uint32_t shift;
  std::uint32_t count;
};

inline void compose(const void* left, void* right, std::size_t count) {
  const auto* lower = static_cast<const Affine*>(left);
  auto* higher = static_cast<Affine*>(right);
  for (std::size_t i = 0; i < count; ++i) {
    higher[i] = {higher[i].scale * lower[i].scale,
                 higher[i].scale * lower[i].shift + higher[i].shift,
                 higher[i].count + lower[i].count};
  }
}

struct Values {
  int type;  ///< FALLOW_DOUBLE or its like. With kCompose they are Affine.
  int op;
  std::size_t count;

  [[nodiscard]] std::size_t bytes() const {
    constexpr std::array<std::size_t, 11> kSizes{sizeof(Affine), 1, 1, 2, 2, 4, 4, 8, 8, 4, 8};
    return count * kSizes.at(op == kCompose ? 0 : static_cast<std::size_t>(type));
  }
};

class Ranks {
 public:
  Ranks(int rank, int size) : rank_(rank), size_(size) {}
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  virtual ~Ranks() = default;

  /// At rank 0, a line for each rank and case.
  std::string run() {
    for (const std::size_t each : {0UL, 1UL, 33UL, 300UL, 5000UL, 20'000UL, 70'001UL}) {
      for (const Move what : {Move::scatter, Move::gather, Move::allgather, Move::alltoall})
        try_move(what, each);
      try_move(Move::broadcast, 4 * each);
      barrier();
    }
    for (const Fold what : {Fold::reduce, Fold::allreduce, Fold::scan}) {
      for (const std::size_t count : {0UL, 1UL, 700UL, 30'011UL}) {
        try_fold(what, {FALLOW_DOUBLE, 1, count});
        try_fold(what, {0, kCompose, count});
      }
    }
    for (int type = FALLOW_INT8; type <= FALLOW_DOUBLE; ++type) {
      for (int op = 1; op <= (type < FALLOW_FLOAT ? 7 : 4); ++op)
        try_fold(Fold::allreduce, {type, op, 7});
    }
    return collect(std::move(log_));
  }

 protected:
  virtual void barrier() = 0;
  virtual void move(Move what, const void* in, void* out, std::size_t each, int root) = 0;
  virtual void fold(Fold what, const void* in, void* out, const Values& values, int root) = 0;
  virtual void send_to_first(const std::string& text) = 0;
  /// Returns how much came.
  virtual std::size_t receive(std::string& room, int from) = 0;

 private:
  std::uint32_t draw() {
    state_ = state_ * 6364136223846793005U + 2 * static_cast<std::uint64_t>(rank_) + 1;
    return static_cast<std::uint32_t>(state_ >> 33);
  }

  Bytes noise(std::size_t size) {
    Bytes bytes(size);
    for (auto& byte : bytes) byte = static_cast<unsigned char>(draw());
    return bytes;
  }

  /// Small whole numbers, whose sums and products are the same in any order.
  template <class T>
  void make_exact(Bytes& bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(T)) {
      const T value = static_cast<T>(draw() % 4 + 1) * (draw() % 2 == 0 ? T(1) : T(-1));
      std::memcpy(&bytes[at], &value, sizeof value);
    }
  }

  int next_root() { return ++turn_ % size_; }

  void try_move(Move what, std::size_t each) {
    const int root = next_root();
    const std::size_t all = each * static_cast<std::size_t>(size_);
    const Bytes in = noise(what == Move::scatter || what == Move::alltoall ? all : each);
    Bytes out = noise(what == Move::scatter || what == Move::broadcast ? each : all);
    move(what, in.data(), out.data(), each, root);
    constexpr std::array kNames{"broadcast", "scatter", "gather", "allgather", "alltoall"};
    note(kNames.at(static_cast<std::size_t>(what)), each, out);
  }

  void try_fold(Fold what, const Values& values) {
    const int root = next_root();
    Bytes in = noise(values.bytes());
    if (values.type == FALLOW_FLOAT) make_exact<float>(in);
    if (values.type == FALLOW_DOUBLE) make_exact<double>(in);
    Bytes out = in;
    const bool is_in_place = turn_ % 3 == 0 && (what != Fold::reduce || rank_ == root);
    fold(what, (is_in_place ? out : in).data(), out.data(), values, root);
    constexpr std::array kNames{"reduce", "allreduce", "scan"};
    note(kNames.at(static_cast<std::size_t>(what)) + (" of type " + std::to_string(values.type)) +
             " by " + std::to_string(values.op),
         values.count, out);
  }

  void note(const std::string& what, std::size_t size, const Bytes& result) {
    // Not std::hash, which in a Wasm module is another.
    std::uint64_t digest = result.size();
    for (const auto byte : result)
      digest = (digest ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
    log_ += "rank " + std::to_string(rank_) + ", " + what + ", " + std::to_string(size) + ": " +
            std::to_string(digest) + "\n";
  }

  std::string collect(std::string log) {
    if (rank_ > 0) send_to_first(log);
    for (int from = 1; rank_ == 0 && from < size_; ++from) {
      std::string room(100'000, ' ');
      log.append(room, 0, receive(room, from));
    }
    return rank_ == 0 ? log : "";
  }

  int rank_;
  int size_;
  int turn_ = 0;
  std::uint64_t state_ = 1;
  std::string log_;
};

}  // namespace drill
