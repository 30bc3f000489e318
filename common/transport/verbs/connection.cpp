#include "common/transport/verbs/connection.hpp"

namespace fallow::transport::verbs {
namespace {

[[noreturn]] void fail_for_memory(const Domain& domain, std::string_view action) {
  const int number = errno;
  const bool is_limit = locked_memory_limit() && (number == ENOMEM || number == EPERM);
  fail(ErrorCode::system, "cannot {} with {}: {}", action, domain.device_name(),
       is_limit ? locked_memory_advice() : errno_text(number));
}

}  // namespace

Connection::Connection(ConnectionId new_id, std::shared_ptr<Domain> new_domain, Level least)
    : domain(std::move(new_domain)), id(std::move(new_id)), level(least) {
  ibv_port_attr port{};
  ibv_device_attr device{};
  if (ibv_query_port(id->verbs, id->port_num, &port) != 0 ||
      ibv_query_device(id->verbs, &device) != 0) {
    fail_errno("query the RDMA device");
  }
  // Some iWARP drivers report no limit at all.
  largest_transfer = port.max_msg_sz == 0 ? kGiB : std::min<std::size_t>(port.max_msg_sz, kGiB);
  reads_in_flight = static_cast<std::uint8_t>(
      std::clamp(std::min(device.max_qp_rd_atom, device.max_qp_init_rd_atom), 1, 16));
  register_slots();
  make_queues();
  try {
    post_receives(static_cast<unsigned>(receives_.size()));
  } catch (...) {
    close();
    throw;
  }
}

Connection::~Connection() { close(); }

void Connection::register_slots() {
  for (;; ++level) {
    const RingLayout& layout = ring_layout_at(level);
    const std::size_t count = Depths(layout).receive;
    memory = Mapping::anonymous(layout.total_bytes() + count * sizeof(std::uint32_t));
    region = domain->try_register(memory.bytes(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (region) break;
    if (level == kTightest) fail_for_memory(*domain, "register a channel's memory");
  }
}

void Connection::make_queues() {
  const RingLayout& layout = ring_layout_at(level);
  const Depths depths(layout);
  wakeups.reset(ibv_create_comp_channel(id->verbs));
  if (!wakeups) fail_errno("make a completion channel");
  set_nonblocking(wakeups->fd);
  // An overrun kills the queue, and an error flushes even the unsignalled requests into it.
  completions.reset(ibv_create_cq(id->verbs, static_cast<int>(depths.send + depths.receive),
                                  nullptr, wakeups.get(), 0));
  if (!completions) fail_for_memory(*domain, "make a completion queue");

  receive_entries_.resize(depths.receive);
  receives_.resize(depths.receive);
  for (std::size_t i = 0; i < receives_.size(); ++i) {
    notes.push_back(reinterpret_cast<std::uint32_t*>(memory.data() + layout.total_bytes()) + i);
    receive_entries_[i] = {reinterpret_cast<std::uintptr_t>(notes[i]), sizeof *notes[i],
                           region->lkey};
    receives_[i] = {work_id(Work::receive, i), &receives_[(i + 1) % receives_.size()],
                    &receive_entries_[i], 1};
  }

  // A device cannot be asked for its inline limit, only refuse one that is too high.
  for (const unsigned wanted : {256U, 128U, 64U, 32U, 0U}) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = completions.get();
    attributes.qp_type = IBV_QPT_RC;
    attributes.cap = {.max_send_wr = depths.send,
                      .max_recv_wr = depths.receive,
                      .max_send_sge = 1,
                      .max_recv_sge = 1,
                      .max_inline_data = wanted};
    if (rdma_create_qp(id.get(), domain->get(), &attributes) == 0) {
      inline_limit = attributes.cap.max_inline_data;
      return;
    }
  }
  fail_for_memory(*domain, "make a queue pair");
}

void Connection::post_receives(unsigned count) {
  // Receives complete in order, so the prepared ones form a ring: cut it after the last.
  ibv_recv_wr* first = &receives_[next_receive_];
  ibv_recv_wr& last = receives_[(next_receive_ + count - 1) % receives_.size()];
  next_receive_ = (next_receive_ + count) % receives_.size();
  ibv_recv_wr* rest = std::exchange(last.next, nullptr);
  ibv_recv_wr* refused = nullptr;
  const int failure = ibv_post_recv(id->qp, first, &refused);
  last.next = rest;
  if (failure != 0) throw LinkBroken("cannot post a receive: " + errno_text(failure));
}

bool Connection::take_disconnect() const {
  bool gone = false;
  for (rdma_cm_event* event = nullptr; rdma_get_cm_event(events.get(), &event) == 0;) {
    gone = gone || event->event == RDMA_CM_EVENT_DISCONNECTED ||
           event->event == RDMA_CM_EVENT_DEVICE_REMOVAL;
    rdma_ack_cm_event(event);
  }
  return gone;
}

void Connection::close() const noexcept {
  if (id->qp == nullptr) return;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  ibv_modify_qp(id->qp, &attributes, IBV_QP_STATE);
  rdma_disconnect(id.get());
  // Nothing waits on the flushed requests, and destruction waits for the device.
  rdma_destroy_qp(id.get());
}

}  // namespace fallow::transport::verbs
