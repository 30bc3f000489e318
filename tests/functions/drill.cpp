#include "drill.hpp"

namespace {

/// The first failure fails the call, whatever is done with the results.
class FallowRanks final : public drill::Ranks {
 public:
  explicit FallowRanks(fallow_call* call)
      : Ranks(fallow_rank(call), fallow_group_size(call)), call_(call) {}

 private:
  void barrier() override { fallow_barrier(call_); }

  void move(drill::Move what, const void* in, void* out, std::size_t each, int root) override {
    switch (what) {
      case drill::Move::broadcast: fallow_broadcast(call_, out, each, root); break;
      case drill::Move::scatter: fallow_scatter(call_, in, out, each, root); break;
      case drill::Move::gather: fallow_gather(call_, in, out, each, root); break;
      case drill::Move::allgather: fallow_allgather(call_, in, out, each); break;
      case drill::Move::alltoall: fallow_alltoall(call_, in, out, each); break;
    }
  }

  void fold(drill::Fold what, const void* in, void* out, const drill::Values& values,
            int root) override {
    const auto compose = [](const void* left, void* right, std::size_t count, void* /*context*/) {
      drill::compose(left, right, count);
    };
    const std::array ops{fallow_user_op(compose, nullptr),
                         FALLOW_SUM,
                         FALLOW_PRODUCT,
                         FALLOW_MIN,
                         FALLOW_MAX,
                         FALLOW_AND,
                         FALLOW_OR,
                         FALLOW_XOR};
    const fallow_op op = ops.at(static_cast<std::size_t>(values.op));
    const int type =
        values.op == drill::kCompose ? FALLOW_RECORD(sizeof(drill::Affine)) : values.type;
    switch (what) {
      case drill::Fold::reduce: fallow_reduce(call_, in, out, values.count, type, op, root); break;
      case drill::Fold::allreduce: fallow_allreduce(call_, in, out, values.count, type, op); break;
      case drill::Fold::scan: fallow_scan(call_, in, out, values.count, type, op); break;
    }
  }

  void send_to_first(const std::string& text) override {
    fallow_send(call_, text.data(), text.size(), 0, 0);
  }

  std::size_t receive(std::string& room, int from) override {
    fallow_status status{};
    fallow_recv(call_, room.data(), room.size(), from, 0, &status);
    return status.size;
  }

  fallow_call* call_;
};

}  // namespace

FALLOW_FUNCTION(drill) {
  const std::string log = FallowRanks(call).run();
  auto* room = static_cast<char*>(fallow_reply(call, log.size()));
  if (room == nullptr) return FALLOW_NO_ROOM;
  log.copy(room, log.size());
  return 0;
}
