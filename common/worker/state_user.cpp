#include "common/worker/state_user.hpp"

#include <thread>

#include "common/worker/checkpointer.hpp"

namespace fallow::worker {
namespace {

constexpr Duration kLongestBetweenLooks = 10ms;

/// The client cannot wait for the agent on its channel's thread, so we ask until it has the reply.
wire::StateReply ask_client(CheckpointChannel& channel, const wire::StateOperation& operation) {
  const std::string request = wire::encode(operation);
  const ByteView piece = std::as_bytes(std::span(request));
  if (!channel.save_checkpoint({wire::CheckpointPlace::kState}, {&piece, 1}))
    return wire::StateReply::of({ErrorCode::system, "the client has no memory for the value"});
  const Time began = Clock::now();
  std::string reply;
  while (reply.empty()) {
    std::this_thread::sleep_for(std::min((Clock::now() - began) / 4, kLongestBetweenLooks));
    reply.resize(channel.find_checkpoint(wire::CheckpointPlace::kState));
  }
  channel.read_checkpoint(std::as_writable_bytes(std::span(reply)));
  return wire::decode<wire::StateReply>(reply);
}

}  // namespace

const wire::StateReply& StateUser::perform(CheckpointChannel& channel,
                                           const fallow_state_order& order) {
  wire::StateOperation operation;
  try {
    operation = wire::StateOperation::of(order);
  } catch (const Error& error) {
    return reply_ = wire::StateReply::of(error);
  }
  operation.position = position_;
  if (operation.is_write()) operation.reads = reads_;
  reply_ = ask_client(channel, operation);
  if (reply_.error != ErrorCode()) return reply_;
  if (reply_.replayed_to) {
    go_to(*reply_.replayed_to);
  } else if (operation.is_write()) {
    go_to(position_ + reads_.size() + 1);
  } else {
    read_bytes_ += sizeof reply_ + (reply_.value ? reply_.value->size() : 0);
    if (read_bytes_ <= limits::kStateReads) reads_.push_back(reply_);
  }
  return reply_;
}

}  // namespace fallow::worker
