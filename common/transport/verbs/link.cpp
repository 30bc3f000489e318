#include <arpa/inet.h>

#include "common/transport/verbs/connection.hpp"
#include "common/transport/verbs/rendezvous.hpp"

namespace fallow::transport::verbs {
namespace {

/// A frame is one RDMA write into the peer's slot, whose immediate is the slot's number. iWARP has
/// no immediates, so there a four-byte send follows the write.
class VerbsLink final : public NetworkLink {
 public:
  explicit VerbsLink(std::unique_ptr<Connection> connection)
      : NetworkLink(geometry_at(connection->level), connection->memory.data(),
                    connection->largest_transfer),
        connection_(std::move(connection)),
        depths_(geometry()) {
    for (unsigned slot = 0; slot <= geometry().window(); ++slot) prepare(slot);
  }

  void send(unsigned slot, std::size_t body_bytes) override {
    Prepared& frame = frames_[slot];
    frame.entry.length = static_cast<std::uint32_t>(wire::kHeadBytes + body_bytes);
    frame.write.send_flags = inline_flag(frame.entry.length);
    if (frame.write.next == nullptr) {
      post(frame.write, frame.write, 1, Work::frame);
    } else {
      compose(slot).stamp = slot;
      frame.notify.send_flags = inline_flag(frame.note.length);
      post(frame.write, frame.notify, 2, Work::frame);
    }
    // After the send, off the caller's clock: the spare receives cover what comes meanwhile.
    if (receives_owed_ >= depths_.repost_every) {
      connection_->post_receives(std::exchange(receives_owed_, 0));
    }
  }

  void sleep(unsigned slot, Duration timeout) override {
    arm();
    if (poll(slot) != nullptr) return;
    std::array fds{pollfd{connection_->events->fd, POLLIN, 0},
                   pollfd{connection_->wakeups->fd, POLLIN, 0}, pollfd{bell_.get(), POLLIN, 0}};
    poll_until(fds, Clock::now() + timeout);
    if (fds[0].revents != 0 && connection_->take_disconnect())
      note_failure("the peer disconnected");
  }

  int arm() override {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    // Destroying the queue would block on an event that is not acknowledged.
    while (ibv_get_cq_event(connection_->wakeups.get(), &queue, &context) == 0) {
      ibv_ack_cq_events(queue, 1);
    }
    if (ibv_req_notify_cq(connection_->completions.get(), 0) != 0) {
      throw LinkBroken("cannot arm the completion queue");
    }
    return connection_->wakeups->fd;
  }

  void fence() override { connection_->close(); }

  std::unique_ptr<Region> pin(ByteSpan bytes) override {
    // On iWARP the answer to a read arrives as a write.
    const unsigned sink = connection_->domain->is_iwarp() ? IBV_ACCESS_REMOTE_WRITE : 0;
    return connection_->domain->register_payload(bytes, IBV_ACCESS_LOCAL_WRITE | sink);
  }

 private:
  struct Prepared {
    ibv_sge entry{};
    ibv_send_wr write{};
    ibv_sge note{};
    ibv_send_wr notify{};
  };

  void prepare(unsigned slot) {
    Prepared& frame = frames_[slot];
    frame.entry = {reinterpret_cast<std::uintptr_t>(outgoing(slot)), 0, connection_->region->lkey};
    frame.write.sg_list = &frame.entry;
    frame.write.num_sge = 1;
    frame.write.wr.rdma.remote_addr = connection_->peer.address + geometry().offset(slot);
    frame.write.wr.rdma.rkey = static_cast<std::uint32_t>(connection_->peer.key);
    if (!connection_->notify_by_send) {
      frame.write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
      frame.write.imm_data = htonl(slot);
      return;
    }
    frame.write.opcode = IBV_WR_RDMA_WRITE;
    frame.write.wr_id = work_id(Work::frame, 0);
    frame.write.next = &frame.notify;
    frame.note = {frame.entry.addr, sizeof(wire::Head::stamp), frame.entry.lkey};
    frame.notify.sg_list = &frame.note;
    frame.notify.num_sge = 1;
    frame.notify.opcode = IBV_WR_SEND;
  }

  [[nodiscard]] unsigned inline_flag(std::uint32_t length) const {
    return length <= connection_->inline_limit ? IBV_SEND_INLINE : 0;
  }

  /// Posts the chain from `first` to `last`. One completion retires every request before it.
  void post(ibv_send_wr& first, ibv_send_wr& last, unsigned count, Work work) {
    while (posted_ + count - retired_ > depths_.send) keep_waiting();
    posted_ += count;
    last.wr_id = work_id(work, posted_);
    if (work == Work::transfer || posted_ - signalled_ >= depths_.signal_every) {
      last.send_flags |= IBV_SEND_SIGNALED;
      signalled_ = posted_;
    }
    ibv_send_wr* refused = nullptr;
    if (const int failure = ibv_post_send(connection_->id->qp, &first, &refused); failure != 0) {
      throw LinkBroken("cannot post a work request: " + errno_text(failure));
    }
  }

  void start_transfer(Direction direction, const Region& region, ByteSpan local,
                      wire::Reference remote) override {
    ibv_sge entry{reinterpret_cast<std::uintptr_t>(local.data()),
                  static_cast<std::uint32_t>(local.size()),
                  static_cast<const VerbsRegion&>(region).region->lkey};
    ibv_send_wr request{};
    request.sg_list = &entry;
    request.num_sge = 1;
    request.opcode = direction == Direction::read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
    request.wr.rdma.remote_addr = remote.address;
    request.wr.rdma.rkey = static_cast<std::uint32_t>(remote.key);
    post(request, request, 1, Work::transfer);
  }

  void progress() override {
    // A short batch means that the queue is empty, which `arm` relies on.
    for (int count = kBatch; count == kBatch;) {
      count = ibv_poll_cq(connection_->completions.get(), kBatch, batch_.data());
      if (count < 0) note_failure("cannot poll the completion queue");
      for (int i = 0; i < count; ++i) complete(batch_[static_cast<std::size_t>(i)]);
    }
  }

  void complete(const ibv_wc& completion) {
    const auto work = static_cast<Work>(completion.wr_id & 3);
    const std::uint64_t number = completion.wr_id >> 2;
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
      constexpr std::array kNames{"receive", "send", "transfer"};
      note_failure(fmt::format("an RDMA {} on {} failed: {}", kNames.at(completion.wr_id & 3),
                               connection_->domain->device_name(),
                               ibv_wc_status_str(completion.status)));
    } else if (work == Work::receive) {
      const bool immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
      const std::uint32_t slot =
          immediate ? ntohl(completion.imm_data) : *connection_->notes[number];
      ++receives_owed_;
      if (slot <= geometry().window()) {
        arrived_ |= bit(slot);
      } else {
        note_failure("the peer named a slot that does not exist");
      }
    } else {
      retired_ = number;
      if (work == Work::transfer) transferring_ = false;
    }
  }

  void wake() override { bell_.raise(); }
  Exposures& exposures() override { return connection_->domain->exposures(); }

  static constexpr int kBatch = 8;

  std::unique_ptr<Connection> connection_;
  Depths depths_;
  std::array<Prepared, kMostSlots + 1> frames_{};
  std::array<ibv_wc, kBatch> batch_{};
  // Counts of work requests on the send queue.
  std::uint64_t posted_ = 0;
  std::uint64_t signalled_ = 0;
  std::uint64_t retired_ = 0;
  unsigned receives_owed_ = 0;
  EventFd bell_;
};

class VerbsListener final : public Listener {
 public:
  explicit VerbsListener(const ListenOptions& options) : acceptor_(options) {}

  [[nodiscard]] std::string endpoint() const override { return acceptor_.endpoint(); }

  std::optional<AnyLink> accept(int give_up) override {
    auto connection = acceptor_.accept(give_up);
    if (!connection) return {};
    return std::make_unique<VerbsLink>(std::move(connection));
  }

 private:
  Acceptor acceptor_;
};

}  // namespace

std::unique_ptr<Listener> listen(const ListenOptions& options) {
  return std::make_unique<VerbsListener>(options);
}

std::unique_ptr<NetworkLink> dial(const std::string& endpoint, DialContext& context,
                                  const Attempt& attempt) {
  return std::make_unique<VerbsLink>(connect(endpoint, context, attempt));
}

}  // namespace fallow::transport::verbs
