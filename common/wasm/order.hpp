#pragma once

#include <fallow/function.h>

#include "common/wasm/instance.hpp"
#include "common/wire/value_types.hpp"

namespace fallow::wasm {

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
inline std::pair<std::uint64_t, std::uint64_t> extents_of(const Order& order, fallow_call& call) {
  const std::uint64_t each = order.count;
  const std::uint64_t all = each * static_cast<std::uint64_t>(fallow_group_size(&call));
  const std::uint64_t values = each * group::bytes_of_type(order.type);
  const bool is_root = order.peer == fallow_rank(&call);
  switch (order.what) {
    case FALLOW_DETAIL_SEND:
    case FALLOW_DETAIL_ISEND:
    case FALLOW_DETAIL_CHECKPOINT:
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

}  // namespace fallow::wasm
