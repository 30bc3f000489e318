#include "benchmarks/bare/path.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/transport/verbs/connection.hpp"

namespace fallow::bench {
namespace {

using namespace transport::verbs;

/// A write with immediate each way, inline if it is small. On iWARP a send of 4 bytes notifies, and
/// is all there is to a message of 8.
class VerbsPath final : public MessagePath<VerbsPath> {
 public:
  VerbsPath(std::unique_ptr<Connection> connection, const Terms& terms)
      : MessagePath(terms),
        connection_(std::move(connection)),
        region_(connection_->domain->try_register(
            memory_.bytes(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)) {
    if (!region_ || terms.shape.window > transport::ring_layout_at(connection_->level).slots)
      fail(ErrorCode::limit_exceeded,
           "the baseline cannot register its memory. Raise `ulimit -l` at both ends");
    entry_ = {reinterpret_cast<std::uintptr_t>(outgoing().data()), 0, region_->lkey};
    note_ = {entry_.addr, 4, entry_.lkey};
    write_.wr_id = notify_.wr_id = work_id(Work::frame, 0);
    write_.sg_list = &entry_;
    notify_.sg_list = &note_;
    write_.num_sge = notify_.num_sge = 1;
    write_.opcode = connection_->notify_by_send ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM;
    notify_.opcode = IBV_WR_SEND;
    if (connection_->notify_by_send) write_.next = &notify_;
  }
  ~VerbsPath() override { connection_->close(); }

  [[nodiscard]] std::string target() const override {
    return fmt::format("{} {}", reinterpret_cast<std::uintptr_t>(memory_.data()), region_->rkey);
  }
  void aim(const std::string& target) override {
    const auto words = split(target, ' ');
    write_.wr.rdma.remote_addr = to_number<std::uint64_t>(words.at(0)).value();
    write_.wr.rdma.rkey = to_number<std::uint32_t>(words.at(1)).value();
  }

  ByteSpan incoming() { return memory_.bytes().first(side_bytes()); }
  ByteSpan outgoing() { return memory_.bytes().subspan(side_bytes(), side_bytes()); }

  void send(std::size_t size) {
    entry_.length = static_cast<std::uint32_t>(size);
    write_.send_flags = connection_->inline_limit >= size ? IBV_SEND_INLINE : 0;
    notify_.send_flags = connection_->inline_limit >= note_.length ? IBV_SEND_INLINE : 0;
    const bool by_send = connection_->notify_by_send;
    if (++sent_ % (depths_.signal_every / 2) == 0)
      (by_send ? notify_ : write_).send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* first = by_send && size <= 8 && !shape_.touches_all ? &notify_ : &write_;
    ibv_send_wr* refused = nullptr;
    if (const int failure = ibv_post_send(connection_->id->qp, first, &refused); failure != 0) {
      fail_errno("post the baseline's request", failure);
    }
    if (owed_ >= depths_.repost_every) connection_->post_receives(std::exchange(owed_, 0));
  }

  void receive(bool sleeps) {
    Watchdog::until([&] { return has_arrived() || (sleeps && sleep()); }, sleeps);
    ++owed_;
  }

  void finish() {}

 private:
  bool has_arrived() {
    for (ibv_wc completion{}; ibv_poll_cq(connection_->completions.get(), 1, &completion) == 1;) {
      if (completion.status != IBV_WC_SUCCESS) {
        fail(ErrorCode::system, "the bare verbs path failed: {}",
             ibv_wc_status_str(completion.status));
      }
      if (completion.wr_id != write_.wr_id) return true;
    }
    return false;
  }

  /// Returns whether a message came before the queue was armed.
  bool sleep() {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    while (ibv_get_cq_event(connection_->wakeups.get(), &queue, &context) == 0)
      ibv_ack_cq_events(queue, 1);
    ibv_req_notify_cq(connection_->completions.get(), 0);
    if (has_arrived()) return true;
    wait_readable(connection_->wakeups->fd, Clock::now() + 1s);
    return false;
  }

  Mapping memory_ = Mapping::anonymous(2 * side_bytes());
  std::unique_ptr<Connection> connection_;
  MemoryRegion region_;
  Depths depths_{transport::ring_layout_at(connection_->level)};
  ibv_sge entry_{};
  ibv_sge note_{};
  ibv_send_wr write_{};
  ibv_send_wr notify_{};
  unsigned sent_ = 0;
  unsigned owed_ = 0;
};

class VerbsListener final : public PathListener {
 public:
  VerbsListener(const std::string& address, const Terms& terms)
      : acceptor_({address, secret_}), terms_(terms) {}

  [[nodiscard]] std::string endpoint() const override { return secret_ + acceptor_.endpoint(); }
  std::unique_ptr<Path> accept(const std::string& /*caller*/) override {
    return std::make_unique<VerbsPath>(acceptor_.accept(-1), terms_);
  }

 private:
  std::string secret_ = random_bytes(wire::kSecretBytes);
  Acceptor acceptor_;
  Terms terms_;
};

class VerbsDialer final : public PathDialer {
 public:
  explicit VerbsDialer(const Terms& terms) : terms_(terms) {}

  [[nodiscard]] std::string name() const override { return ""; }
  std::unique_ptr<Path> connect(const std::string& endpoint) override {
    transport::DialContext context{nullptr, endpoint.substr(0, wire::kSecretBytes)};
    return std::make_unique<VerbsPath>(
        transport::verbs::connect(endpoint.substr(wire::kSecretBytes), context,
                                  transport::Attempt()),
        terms_);
  }

 private:
  Terms terms_;
};

}  // namespace

std::unique_ptr<PathListener> verbs_listener(const std::string& address, const Terms& terms) {
  return std::make_unique<VerbsListener>(address, terms);
}

std::unique_ptr<PathDialer> verbs_dialer(const Terms& terms) {
  return std::make_unique<VerbsDialer>(terms);
}

}  // namespace fallow::bench
