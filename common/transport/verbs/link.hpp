#pragma once

#include <arpa/inet.h>

#include "common/transport/verbs/connection.hpp"

namespace fallow::transport::verbs {

/// A frame is one RDMA write into the peer's slot, whose immediate is the slot's number. iWARP has
/// no immediates, so there a four-byte send follows the write.
///
/// A round trip on hardware is over in a few thousand instructions, so the loops are compiled for
/// this very class, and what a small call needs of it is inline. The rest is in link.cpp.
class VerbsLink final : public RdmaLink {
 public:
  /// A poll is a look at memory.
  static constexpr int kBlindPolls = 128;

  explicit VerbsLink(std::unique_ptr<Connection> connection);

  // The device has a frame's bytes by the time that its slot is ours again.
  wire::Head& compose(unsigned slot) { return *frames_[slot].outgoing; }
  void flush() {}

  [[gnu::always_inline]] void send(unsigned slot, std::size_t body_bytes) override {
    if (body_bytes != 0 || --plain_sends_left_ < 0) [[unlikely]]
      return send_with_chores(slot, body_bytes);
    if (const int failure = ibv_post_send(pair_, &frames_[slot].head_alone, &refused_);
        failure != 0) [[unlikely]]
      refuse(failure);
  }

  [[gnu::always_inline]] const wire::Head* poll(unsigned slot) override {
    if (backlog_ != kNone) [[unlikely]]
      return poll_in_full(slot, 0);
    const Prepared& frame = frames_[slot];
    const int count = ibv_poll_cq(queue_, 1, batch_.data());
    const ibv_wc& completion = batch_.front();
    if (count == 1 && completion.status == IBV_WC_SUCCESS &&
        completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM &&
        completion.imm_data == frame.head_alone.imm_data) [[likely]] {
      backlog_ = slot;
      return frame.incoming;
    }
    return count == 0 ? nullptr : poll_in_full(slot, count);
  }

  void consume(unsigned slot) override {
    if (backlog_ != slot) [[unlikely]]
      return consume_in_full(slot);
    backlog_ = kNone;
    ++receives_owed_;
  }

  void sleep(unsigned slot, Duration timeout) override;
  int arm() override;
  void fence() override;
  std::unique_ptr<Region> pin(ByteSpan bytes) override;
  std::unique_ptr<Region> offer(ByteView bytes) override;
  bool attach_write(const Region& region, ByteView from, wire::Reference into) override;
  bool attach_to_window(const Region* region, ByteView from) override;
  void replenish() override;
  [[nodiscard]] bool ends_writes_early() const override { return connection_->notify_by_send; }

 private:
  struct alignas(256) Prepared {  // So that finding one takes a shift.
    ibv_send_wr head_alone{};
    wire::Head* outgoing = nullptr;
    const wire::Head* incoming = nullptr;
    ibv_sge head_entry{};
  };

  static constexpr int kBatch = 8;
  static constexpr unsigned kNone = ~0U;
  static constexpr unsigned kMore = kNone - 1;

  void prepare(unsigned slot);
  [[nodiscard]] unsigned inline_flag(std::uint32_t length) const;
  void attach(ByteView from, std::uint32_t local_key, wire::Reference into, Work work);
  void take_back_plain_sends();
  void send_with_chores(unsigned slot, std::size_t body_bytes);
  void post(ibv_send_wr& first, ibv_send_wr& last, unsigned count, Work work);
  [[noreturn]] static void refuse(int failure);
  void start_transfer(Direction direction, const Region& region, ByteSpan local,
                      wire::Reference remote) override;

  /// `count` completions are in the batch already.
  const wire::Head* poll_in_full(unsigned slot, int count);
  void consume_in_full(unsigned slot);
  void progress() override;
  void complete(int count);
  void complete(const ibv_wc& completion);

  void wake() override { bell_.raise(); }
  MrCache& mr_cache() override { return connection_->domain->mr_cache(); }

  std::unique_ptr<Connection> connection_;
  Depths depths_;
  ibv_qp* pair_;
  ibv_cq* queue_;
  ibv_send_wr* refused_ = nullptr;
  /// Before one must be signalled, or must wait for room in the queue. They are in `posted_`
  /// already.
  int plain_sends_left_ = 0;
  /// What a poll has to look at besides the queue: kNone; the slot of one frame that has come and
  /// that nothing else records; or kMore, for frames in `arrived_` or a failure.
  unsigned backlog_ = kNone;
  unsigned receives_owed_ = 0;
  std::array<Prepared, kMostSlots + 1> frames_{};
  std::array<ibv_wc, kBatch> batch_{};
  // Counts of work requests on the send queue.
  std::uint64_t posted_ = 0;
  std::uint64_t signalled_ = 0;
  std::uint64_t retired_ = 0;
  /// The write that goes with the next frame, if it has an entry; and how that is to complete.
  ibv_send_wr attached_{};
  ibv_sge attached_entry_{};
  Work attached_work_ = Work::frame;
  EventFd bell_;
};

static_assert(Link<VerbsLink>);

}  // namespace fallow::transport::verbs
