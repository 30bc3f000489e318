// The part of Functions that passes on operations on the group and on attached memory.
#include "common/wasm/functions.hpp"
#include "common/wire/value_types.hpp"

namespace fallow::wasm {
namespace {

/// A `fallow_order` with 32-bit pointers.
struct Order {
  std::int32_t what;
  std::int32_t peer;
  std::int32_t tag;
  std::int32_t type;
  Address in;
  Address out;
  std::uint32_t count;
  std::uint64_t number;
  std::int32_t op;
  std::uint32_t combine;
  Address context;
};

/// How many bytes the operation reads at `in`, and writes at `out`.
std::pair<std::uint64_t, std::uint64_t> extents_of(const Order& order, fallow_call& call) {
  const std::uint64_t each = order.count;
  const std::uint64_t all = each * static_cast<std::uint64_t>(fallow_group_size(&call));
  const std::uint64_t values = each * group::bytes_of_type(order.type);
  const bool is_root = order.peer == fallow_rank(&call);
  switch (order.what) {
    case FALLOW_DETAIL_SEND:
    case FALLOW_DETAIL_ISEND:
    case FALLOW_DETAIL_WRITE: return {each, 0};
    case FALLOW_DETAIL_RECV:
    case FALLOW_DETAIL_IRECV:
    case FALLOW_DETAIL_READ: return {0, each};
    case FALLOW_DETAIL_BROADCAST: return {each, each};
    case FALLOW_DETAIL_SCATTER: return {is_root ? all : 0, each};
    case FALLOW_DETAIL_GATHER: return {each, is_root ? all : 0};
    case FALLOW_DETAIL_ALLGATHER: return {each, all};
    case FALLOW_DETAIL_ALLTOALL: return {all, all};
    case FALLOW_DETAIL_REDUCE: return {values, is_root ? values : 0};
    case FALLOW_DETAIL_ALLREDUCE:
    case FALLOW_DETAIL_SCAN: return {values, values};
    default: return {0, 0};
  }
}

struct UsersOperator {
  Functions* functions;
  const Order& order;
};

}  // namespace

std::int32_t Functions::perform(Address /*call*/, Address place) {
  fallow_call& call = running_call();
  auto order = instance_.load<Order>(place);
  const auto [in_bytes, out_bytes] = extents_of(order, call);
  // Where nothing is to be touched the worker gets NULL, which it refuses if it does need memory.
  const auto reach = [&](Address address, std::uint64_t size) {
    return address == 0 || size == 0 ? nullptr : instance_.at(address, size).data();
  };
  UsersOperator users{this, order};
  fallow_order ours{order.what,
                    order.peer,
                    order.tag,
                    order.type,
                    reach(order.in, in_bytes),
                    reach(order.out, out_bytes),
                    order.count,
                    order.number,
                    {order.op, order.combine != 0 ? combine : nullptr, &users}};
  const int result = call.services->perform(&call, &ours);
  if (operators_failure_) std::rethrow_exception(std::exchange(operators_failure_, nullptr));

  order.peer = ours.peer;
  order.tag = ours.tag;
  order.count = static_cast<std::uint32_t>(ours.count);
  order.number = ours.number;
  if (order.what == FALLOW_DETAIL_WHY && ours.in != nullptr) {
    const std::string why = static_cast<const char*>(ours.in);
    std::memcpy(insist_on_room(reason_, why.size() + 1).data(), why.c_str(), why.size() + 1);
    order.in = reason_.address;
  }
  instance_.store(place, order);
  return result;
}

/// The values may be the worker's own, which the module cannot reach.
void Functions::combine(const void* left, void* right, std::size_t count, void* context) {
  const auto& [self, order] = *static_cast<UsersOperator*>(context);
  try {
    const std::size_t bytes = count * group::bytes_of_type(order.type);
    const std::size_t apart = round_up(bytes, 16);
    std::byte* room = self->insist_on_room(self->operands_, 2 * apart).data();
    std::memcpy(room, left, bytes);
    std::memcpy(room + apart, right, bytes);
    const Address first = self->operands_.address;
    self->instance_.call_back(order.combine, {first, static_cast<Address>(first + apart),
                                              static_cast<std::uint32_t>(count), order.context});
    std::memcpy(right, room + apart, bytes);
  } catch (...) {
    self->operators_failure_ = std::current_exception();
    throw;
  }
}

}  // namespace fallow::wasm
