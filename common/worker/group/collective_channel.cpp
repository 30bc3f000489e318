#include "common/worker/group/collective_channel.hpp"

#include "common/wire/limits.hpp"
#include "common/worker/group/signature.hpp"

namespace fallow::group {

void check_memory(const void* memory, std::size_t count, std::size_t each, const char* name) {
  if (count > limits::kPayload / each) [[unlikely]]
    fail(ErrorCode::limit_exceeded, "`{}` would be past the limit of {}. Split the data", name,
         format_bytes(limits::kPayload));
  if (memory == nullptr && count > 0) [[unlikely]]
    fail(ErrorCode::invalid_argument, "`{}` is NULL", name);
}

void CollectiveChannel::begin(const fallow_order& order, std::size_t bytes) {
  tag_ = collective_tag(number_++);
  collective_ = signature_for(order, bytes);
}

CollectiveChannel::Tree CollectiveChannel::tree_from(int root) const {
  Tree tree{{root, 0, size_}};
  for (Branch ours = tree.own; ours.last - ours.first > 1;) {
    const int middle = (ours.first + ours.last) / 2;
    const bool is_low = ours.head < middle;
    const Branch kept{ours.head, is_low ? ours.first : middle, is_low ? middle : ours.last};
    const Branch other =
        is_low ? Branch{middle, middle, ours.last} : Branch{ours.first, ours.first, middle};
    if (rank_ == ours.head) tree.children.at(tree.count++) = other;
    if (rank_ == other.head) tree = {other, ours.head};
    ours = rank_ >= other.first && rank_ < other.last ? other : kept;
  }
  return tree;
}

std::byte* CollectiveChannel::scratch(std::size_t which, std::size_t bytes) {
  Mapping& memory = scratch_.at(which);
  if (bytes > memory.size()) memory = Mapping::for_payload(bytes);
  return memory.data();
}

void CollectiveChannel::trim() {
  for (Mapping& memory : scratch_) {
    if (memory.size() > 16 * kMiB) memory = {};
  }
}

void CollectiveChannel::send(const std::byte* data, std::size_t bytes, int to) {
  engine_.send_and_wait({data, bytes}, envelope(to));
}

void CollectiveChannel::receive(std::byte* data, std::size_t bytes, int from) {
  Request& request = engine_.receive({data, bytes}, envelope(from));
  engine_.wait(request);
  engine_.release(request);
}

void CollectiveChannel::exchange(ByteView out, int to, ByteSpan in, int from) {
  Request& request = engine_.receive(in, envelope(from));
  engine_.send_and_wait(out, envelope(to));
  engine_.wait(request);
  engine_.release(request);
}

void CollectiveChannel::finish_started() {
  for (Request* request : started_) {
    engine_.wait(*request);
    engine_.release(*request);
  }
  started_.clear();
}

}  // namespace fallow::group
