// A peer channel over verbs or libfabric: the link's slots in turn, with credits.
#include "common/worker/group/peer_channel.hpp"

namespace fallow::group {
namespace {

/// Small enough that a long fetch is seen to get on.
constexpr std::size_t kLargestFetch = 64 * kMiB;
/// Up to here, two copies cost less than two registrations and a round trip.
constexpr std::size_t kLargestEager = 64 * kKiB;

/// Every header says how many of the other end's have been consumed. An end that has nothing to
/// send says so through the window, where a later count may replace an earlier one.
class RdmaPeerChannel final : public PeerChannel {
 public:
  explicit RdmaPeerChannel(std::unique_ptr<transport::RdmaLink> link)
      : PeerChannel(
            {.body = link->layout().body_bytes(),
             .eager = std::min(link->layout().slots * link->layout().body_bytes(), kLargestEager)},
            false),
        link_(std::move(link)),
        slots_(link_->layout().slots) {}

  wire::MessageHeader* compose() override {
    if (distance(acknowledged_, sent_) >= slots_) return nullptr;
    return &header_at(sent_ % slots_);
  }

  void send(std::size_t body_bytes) override { send_from(sent_++ % slots_, body_bytes); }
  void flush() override { link_->flush(); }

  const wire::MessageHeader* poll() override {
    const wire::MessageHeader* header = poll(consumed_ % slots_);
    if (header != nullptr) acknowledge(*header);
    if (link_->has_arrived(slots_)) [[unlikely]] {
      const wire::MessageHeader& credit = *poll(slots_);
      link_->consume(slots_);
      acknowledge(credit);
      link_->replenish();
    }
    return header;
  }

  void consume() override {
    link_->consume(consumed_++ % slots_);
    if (distance(reported_, consumed_) >= slots_ / 2) send_from(slots_, 0);
    // A frame to answer this one would do it, and off the clock.
    if (consumed_ % std::max(slots_ / 4, 1U) == 0) link_->replenish();
  }

  std::optional<Offered> offer(ByteView bytes) override {
    auto region = link_->offer(bytes);
    if (!region) return {};
    return Offered{region->start, std::move(region)};
  }

  bool begin_fetch(ByteSpan into, wire::Reference from) override {
    sink_ = link_->pin(into);
    if (!sink_) return false;
    left_ = into;
    source_ = from;
    fetch_piece();
    return true;
  }

  std::size_t fetch() override {
    if (link_->is_transferring()) return left_.size();
    left_ = left_.subspan(piece_);
    source_.address += piece_;
    left_.empty() ? sink_.reset() : fetch_piece();
    return left_.size();
  }

  int arm() override { return link_->arm(); }
  void sleep(Duration most) override { link_->sleep(consumed_ % slots_, most); }
  void fence() override { link_->fence(); }

 private:
  static unsigned distance(std::uint16_t from, std::uint16_t to) {
    return static_cast<std::uint16_t>(to - from);
  }

  wire::MessageHeader& header_at(unsigned slot) {
    return reinterpret_cast<wire::MessageHeader&>(link_->compose(slot));
  }
  const wire::MessageHeader* poll(unsigned slot) {
    return reinterpret_cast<const wire::MessageHeader*>(link_->poll(slot));
  }

  void send_from(unsigned slot, std::size_t body_bytes) {
    header_at(slot).consumed = reported_ = consumed_;
    link_->send(slot, body_bytes);
  }

  /// Counts may overtake each other.
  void acknowledge(const wire::MessageHeader& header) {
    const std::uint16_t count = header.consumed;
    if (distance(acknowledged_, count) <= distance(acknowledged_, sent_)) acknowledged_ = count;
  }

  void fetch_piece() {
    piece_ = link_->begin_read(*sink_, left_.first(std::min(left_.size(), kLargestFetch)), source_);
  }

  std::unique_ptr<transport::RdmaLink> link_;
  unsigned slots_;  ///< Also the window's number.
  std::uint16_t sent_ = 0;
  std::uint16_t acknowledged_ = 0;
  std::uint16_t consumed_ = 0;
  std::uint16_t reported_ = 0;
  std::unique_ptr<transport::Region> sink_;
  ByteSpan left_;
  wire::Reference source_;
  std::size_t piece_ = 0;
};

}  // namespace

std::unique_ptr<PeerChannel> network_peer_channel(std::unique_ptr<transport::RdmaLink> link,
                                                  std::function<void()> check) {
  link->check_while_waiting(std::move(check));
  return std::make_unique<RdmaPeerChannel>(std::move(link));
}

}  // namespace fallow::group
