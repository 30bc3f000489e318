#pragma once

#include "common/wire/state.hpp"

namespace fallow::worker {

class CheckpointChannel;

/// One try's use of durable state. The agent keeps a call's writes, with the reads before each, so
/// that a try that does the same again gets the same replies and changes nothing twice.
class StateUser {
 public:
  /// The reply lasts until the next one. Throws if the channel fails.
  const wire::StateReply& perform(CheckpointChannel& channel, const fallow_state_order& order);

  /// Where a try that restores the coming checkpoint goes on.
  std::uint64_t mark() {
    drop_reads();
    return position_;
  }
  void go_to(std::uint64_t position) {
    drop_reads();
    position_ = position;
  }

 private:
  void drop_reads() {
    reads_.clear();
    read_bytes_ = 0;
  }

  std::uint64_t position_ = 0;
  std::vector<wire::StateReply> reads_;
  Bytes read_bytes_ = 0;
  wire::StateReply reply_;
};

}  // namespace fallow::worker
