#include "client/call/batch.hpp"

#include <algorithm>

namespace fallow::client {
namespace {

constexpr std::size_t kPrefixAt = wire::record_after(0);

std::size_t count_records(ByteView bytes) {
  std::size_t count = 0;
  for (wire::RecordReader reader(bytes); !reader.is_at_end(); ++count)
    wire::require(reader.next().size() <= wire::kLargestBatchResult, "too long a result");
  return count;
}

}  // namespace

Batch::Batch(const Spawn& spawn, std::size_t first, ByteView prefix,
             std::span<const detail::BorrowedSpan> borrowed_spans)
    : spawn_(spawn), first_(first), borrowed_spans_(borrowed_spans.begin(), borrowed_spans.end()) {
  for (detail::BorrowedSpan& borrowed : borrowed_spans_) borrowed.remote_span_at += kPrefixAt;
  input_.add(prefix);
}

bool Batch::has_prefix(ByteView prefix,
                       std::span<const detail::BorrowedSpan> borrowed_spans) const {
  const auto is_same = [](const detail::BorrowedSpan& one, const detail::BorrowedSpan& other) {
    return one.bytes.data() == other.bytes.data() && one.bytes.size() == other.bytes.size();
  };
  const ByteView own = this->prefix();
  return own.size() == prefix.size() && std::memcmp(own.data(), prefix.data(), own.size()) == 0 &&
         std::ranges::equal(borrowed_spans, borrowed_spans_, is_same);
}

std::unique_ptr<Batch> Batch::copy_of_items(std::size_t from, std::size_t to) const {
  wire::RecordReader reader(input_.bytes());
  auto part = std::make_unique<Batch>(spawn_, first_ - skipped_ + from, reader.next(),
                                      std::span<const detail::BorrowedSpan>());
  part->borrowed_spans_ = borrowed_spans_;
  for (std::size_t place = 0; place < to; ++place) {
    if (const ByteView item = reader.next(); place >= from) part->add(item);
  }
  return part;
}

void Batch::requeue_from(std::size_t place, const Call& call, const Requeue& requeue) {
  if (place >= skipped_ + count_) return;
  Call& rest = spawn_(copy_of_items(place, skipped_ + count_));
  count_ = place - skipped_;
  if (call.cancelled) rest.cancelled = true;
  rest.is_pipelined = true;
  requeue(rest);
}

void Batch::prepare(Call& call, std::size_t most, const Requeue& requeue) {
  const bool was_sent = !call.input.empty();
  if (was_sent || count_ > most) {
    requeue_from(skipped_ + most, call, requeue);
    const std::unique_ptr<Batch> kept = copy_of_items(skipped_, skipped_ + count_);
    input_ = wire::RecordWriter(bytes_);
    for (wire::RecordReader reader(kept->input_.bytes()); !reader.is_at_end();)
      input_.add(reader.next());
    skipped_ = 0;
  }
  call.input = input_.bytes();
  call.borrowed_spans = borrowed_spans_;
}

void Batch::narrow(Call& call, ByteView results, const Requeue& requeue) {
  if (count_ == 1) return;
  std::vector<std::byte> copy(results.begin(), results.end());
  const std::size_t ended = count_records(copy);
  wire::require(ended < count_, "more results than its batch has items");
  requeue_from(ended + 1, call, requeue);
  if (ended == 0) return;
  std::unique_ptr<Batch> before = copy_of_items(0, 0);
  before->count_ = ended;
  before->results_ = std::move(copy);
  spawn_(std::move(before)).succeed(0);
  skipped_ = ended;
  first_ += ended;
  count_ = 1;
}

bool Batch::finish(Call& call, ByteView results, const Requeue& requeue) {
  // A copy, so that what is checked is what is used.
  std::vector<std::byte> copy(results.begin(), results.end());
  const std::size_t ended = count_records(copy);
  wire::require(ended <= skipped_ + count_, "more results than its batch has items");
  if (ended <= skipped_) return false;
  requeue_from(ended, call, requeue);
  if (skipped_ > 0) {
    wire::RecordReader reader(copy);
    for (std::size_t place = 0; place < skipped_; ++place) reader.next();
    copy.erase(copy.begin(), copy.begin() + (reader.next().data() - kPrefixAt - copy.data()));
  }
  results_ = std::move(copy);
  return true;
}

}  // namespace fallow::client
