#pragma once

#include "common/worker/group/collective_channel.hpp"

/// The collectives, for a group of any size. Each has one algorithm with few steps, for small
/// messages, and one that moves few bytes.
namespace fallow::group {

/// Broadcast, scatter, gather, allgather and alltoall.
void run_transfer(CollectiveChannel& channel, const fallow_order& order);

/// Every reduction combines only neighbouring runs of ranks, the lower on the left. So an operator
/// need not be commutative, and a result depends only on the values, their count and the group's
/// size.
void run_reduction(CollectiveChannel& channel, const fallow_order& order);

/// `order.what` is a collective, or kReturn for an allreduce under that name.
inline void run_collective(CollectiveChannel& channel, const fallow_order& order) {
  if (order.peer < 0 || order.peer >= channel.size())
    fail(ErrorCode::invalid_argument, "the root is {}, and the ranks are 0 to {}", order.peer,
         channel.size() - 1);
  const bool only_moves =
      order.what >= FALLOW_DETAIL_BROADCAST && order.what <= FALLOW_DETAIL_ALLTOALL;
  only_moves ? run_transfer(channel, order) : run_reduction(channel, order);
}

}  // namespace fallow::group
