#include "common/transport/verbs/link.hpp"

#include "common/transport/verbs/connect.hpp"

namespace fallow::transport::verbs {

VerbsLink::VerbsLink(std::unique_ptr<Connection> connection)
    : RdmaLink(ring_layout_at(connection->level), connection->memory.data(),
               connection->largest_transfer),
      connection_(std::move(connection)),
      depths_(layout()),
      pair_(connection_->id->qp),
      queue_(connection_->completions.get()) {
  for (unsigned slot = 0; slot <= layout().window(); ++slot) prepare(slot);
}

void VerbsLink::prepare(unsigned slot) {
  Prepared& frame = frames_[slot];
  frame.outgoing = reinterpret_cast<wire::Head*>(outgoing(slot));
  frame.incoming = reinterpret_cast<const wire::Head*>(incoming(slot));
  frame.head_entry = {reinterpret_cast<std::uintptr_t>(frame.outgoing), wire::kHeadBytes,
                      connection_->region->lkey};
  ibv_send_wr& write = frame.head_alone;
  write.wr_id = work_id(Work::frame, 0);
  write.sg_list = &frame.head_entry;
  write.num_sge = 1;
  write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  write.send_flags = inline_flag(wire::kHeadBytes);
  write.imm_data = htonl(slot);
  write.wr.rdma.remote_addr = connection_->peer.address + layout().offset(slot);
  write.wr.rdma.rkey = static_cast<std::uint32_t>(connection_->peer.key);
}

unsigned VerbsLink::inline_flag(std::uint32_t length) const {
  return length <= connection_->inline_limit ? IBV_SEND_INLINE : 0;
}

// Sending.

void VerbsLink::attach(ByteView from, std::uint32_t local_key, wire::Reference into, Work work) {
  take_back_plain_sends();  // So that the next send is one with chores.
  attached_entry_ = {reinterpret_cast<std::uintptr_t>(from.data()),
                     static_cast<std::uint32_t>(from.size()), local_key};
  attached_.wr_id = work_id(Work::frame, 0);
  attached_.sg_list = &attached_entry_;
  attached_.num_sge = 1;
  attached_.opcode = IBV_WR_RDMA_WRITE;
  attached_.wr.rdma.remote_addr = into.address;
  attached_.wr.rdma.rkey = static_cast<std::uint32_t>(into.key);
  attached_work_ = work;
}

bool VerbsLink::attach_write(const Region& region, ByteView from, wire::Reference into) {
  if (from.size() > connection_->largest_transfer) return false;
  attach(from, static_cast<const VerbsRegion&>(region).region->lkey, into, Work::transfer);
  transferring_ = true;
  return true;
}

bool VerbsLink::attach_to_window(const Region* region, ByteView from) {
  const unsigned window = layout().window();
  const wire::Reference into{connection_->peer.address + layout().offset(window) + wire::kHeadBytes,
                             connection_->peer.key};
  if (region == nullptr) {
    copy_bytes(from, outbox(window));
    attach({outbox(window), from.size()}, connection_->region->lkey, into, Work::frame);
  } else {
    attach(from, static_cast<const VerbsRegion*>(region)->region->lkey, into, Work::frame);
  }
  return true;
}

void VerbsLink::take_back_plain_sends() {
  posted_ -= static_cast<unsigned>(std::max(std::exchange(plain_sends_left_, 0), 0));
}

void VerbsLink::send_with_chores(unsigned slot, std::size_t body_bytes) {
  ibv_sge entry = frames_[slot].head_entry;
  entry.length += static_cast<std::uint32_t>(body_bytes);
  ibv_send_wr write = frames_[slot].head_alone;
  write.sg_list = &entry;
  write.send_flags = inline_flag(entry.length);
  const bool has_attached = std::exchange(attached_.sg_list, nullptr) != nullptr;
  ibv_send_wr ahead = attached_;
  ahead.sg_list = &attached_entry_;
  ahead.next = &write;
  ibv_send_wr& first = has_attached ? ahead : write;
  const unsigned count = has_attached ? 2 : 1;
  const Work work = has_attached ? attached_work_ : Work::frame;
  if (!connection_->notify_by_send) {
    post(first, write, count, work);
  } else {
    compose(slot).stamp = slot;
    ibv_sge note{entry.addr, sizeof(wire::Head::stamp), entry.lkey};
    ibv_send_wr notify{};
    notify.sg_list = &note;
    notify.num_sge = 1;
    notify.opcode = IBV_WR_SEND;
    notify.send_flags = inline_flag(note.length);
    write.opcode = IBV_WR_RDMA_WRITE;
    write.next = &notify;
    post(first, notify, count + 1, work);
  }
  // After the send, off the caller's clock: the spare receives cover what comes meanwhile.
  replenish();
}

/// Posts the chain from `first` to `last`. One completion retires every request before it.
void VerbsLink::post(ibv_send_wr& first, ibv_send_wr& last, unsigned count, Work work) {
  take_back_plain_sends();
  while (posted_ + count - retired_ > depths_.send) keep_waiting();
  posted_ += count;
  last.wr_id = work_id(work, posted_);
  if (work == Work::transfer || posted_ - signalled_ >= depths_.signal_every) {
    last.send_flags |= IBV_SEND_SIGNALED;
    signalled_ = posted_;
  }
  if (const int failure = ibv_post_send(pair_, &first, &refused_); failure != 0) refuse(failure);
  if (connection_->notify_by_send) return;
  const std::uint64_t plain =
      std::min(signalled_ + depths_.signal_every - 1, retired_ + depths_.send) - posted_;
  posted_ += plain;
  plain_sends_left_ = static_cast<int>(plain);
}

void VerbsLink::refuse(int failure) {
  throw LinkBroken("cannot post a work request: " + errno_text(failure));
}

void VerbsLink::start_transfer(Direction direction, const Region& region, ByteSpan local,
                               wire::Reference remote) {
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
  // Transfers must not put off the reposting that a run of plain sends relies on.
  replenish();
}

std::unique_ptr<Region> VerbsLink::pin(ByteSpan bytes) {
  // On iWARP the answer to a read arrives as a write.
  const unsigned sink = connection_->domain->is_iwarp() ? IBV_ACCESS_REMOTE_WRITE : 0;
  return connection_->domain->register_payload(bytes, IBV_ACCESS_LOCAL_WRITE | sink);
}

std::unique_ptr<Region> VerbsLink::offer(ByteView bytes) {
  return connection_->domain->register_payload({const_cast<std::byte*>(bytes.data()), bytes.size()},
                                               IBV_ACCESS_REMOTE_READ);
}

// Receiving.

void VerbsLink::replenish() {
  if (receives_owed_ >= depths_.repost_every)
    connection_->post_receives(std::exchange(receives_owed_, 0));
}

const wire::Head* VerbsLink::poll_in_full(unsigned slot, int count) {
  complete(count);
  return RdmaLink::poll(slot);
}

void VerbsLink::consume_in_full(unsigned slot) {
  complete(0);
  RdmaLink::consume(slot);
  backlog_ = arrived_ != 0 || has_failed() ? kMore : kNone;
}

void VerbsLink::progress() {
  // A short batch means that the queue is empty, which `arm` relies on.
  for (int count = kBatch; count == kBatch;)
    complete(count = ibv_poll_cq(queue_, kBatch, batch_.data()));
}

void VerbsLink::complete(int count) {
  if (backlog_ < kMore) {
    arrived_ |= bit(backlog_);
    ++receives_owed_;
  }
  if (count < 0) note_failure("cannot poll the completion queue");
  for (int i = 0; i < count; ++i) complete(batch_[static_cast<std::size_t>(i)]);
  backlog_ = arrived_ != 0 || has_failed() ? kMore : kNone;
}

void VerbsLink::complete(const ibv_wc& completion) {
  const auto work = static_cast<Work>(completion.wr_id & 3);
  const std::uint64_t number = completion.wr_id >> 2;
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    constexpr std::array kNames{"receive", "send", "transfer"};
    note_failure(fmt::format("an RDMA {} on {} failed: {}", kNames.at(completion.wr_id & 3),
                             connection_->domain->device_name(),
                             ibv_wc_status_str(completion.status)));
  } else if (work == Work::receive) {
    const bool immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
    const std::uint32_t slot = immediate ? ntohl(completion.imm_data) : *connection_->notes[number];
    ++receives_owed_;
    if (slot <= layout().window()) {
      arrived_ |= bit(slot);
    } else {
      note_failure("the peer named a slot that does not exist");
    }
  } else {
    retired_ = number;
    if (work == Work::transfer) transferring_ = false;
  }
}

void VerbsLink::sleep(unsigned slot, Duration timeout) {
  arm();
  if (poll(slot) != nullptr) return;
  std::array fds{pollfd{connection_->events->fd, POLLIN, 0},
                 pollfd{connection_->wakeups->fd, POLLIN, 0}, pollfd{bell_.get(), POLLIN, 0}};
  poll_until(fds, Clock::now() + timeout);
  if (fds[0].revents == 0 || !connection_->take_disconnect()) return;
  note_failure("the peer disconnected");
  complete(0);
}

int VerbsLink::arm() {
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

void VerbsLink::fence() {
  connection_->close();
  note_failure("the channel was closed");
  complete(0);
}

namespace {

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

std::unique_ptr<RdmaLink> dial(const std::string& endpoint, DialContext& context,
                               const Attempt& attempt) {
  return std::make_unique<VerbsLink>(connect(endpoint, context, attempt));
}

}  // namespace fallow::transport::verbs
