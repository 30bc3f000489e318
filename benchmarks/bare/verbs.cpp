#include "benchmarks/bare/path.hpp"
#include "common/base/secret.hpp"
#include "common/transport/verbs/connection.hpp"

namespace fallow::bench {
namespace {

using namespace transport::verbs;

/// An inline write with immediate each way; on iWARP, a send of 4 bytes.
class VerbsPath final : public Path {
 public:
  explicit VerbsPath(std::unique_ptr<Connection> connection) : connection_(std::move(connection)) {
    const bool by_send = connection_->notify_by_send;
    entry_ = {reinterpret_cast<std::uintptr_t>(connection_->memory.data()) + 64, by_send ? 4U : 8U,
              connection_->region->lkey};
    request_.wr_id = work_id(Work::frame, 0);
    request_.sg_list = &entry_;
    request_.num_sge = 1;
    request_.opcode = by_send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE_WITH_IMM;
    request_.wr.rdma.remote_addr = connection_->peer.address;
    request_.wr.rdma.rkey = static_cast<std::uint32_t>(connection_->peer.key);
  }

  void ping(std::size_t count) override {
    for (; count > 0; --count) {
      send();
      receive();
    }
  }

  void pong(std::size_t count) override {
    for (; count > 0; --count) {
      receive();
      send();
    }
  }

 private:
  void send() {
    request_.send_flags = connection_->inline_limit >= entry_.length ? IBV_SEND_INLINE : 0;
    if (++sent_ % depths_.signal_every == 0) request_.send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    if (const int failure = ibv_post_send(connection_->id->qp, &request_, &refused); failure != 0) {
      fail_errno("post the baseline's request", failure);
    }
    if (owed_ >= depths_.repost_every) connection_->post_receives(std::exchange(owed_, 0));
  }

  void receive() {
    Watchdog::until([this] {
      ibv_wc completion{};
      if (ibv_poll_cq(connection_->completions.get(), 1, &completion) != 1) return false;
      if (completion.status != IBV_WC_SUCCESS) {
        fail(ErrorCode::system, "the bare verbs path failed: {}",
             ibv_wc_status_str(completion.status));
      }
      return completion.wr_id != request_.wr_id;
    });
    ++owed_;
  }

  std::unique_ptr<Connection> connection_;
  Depths depths_{transport::geometry_at(connection_->level)};
  ibv_sge entry_{};
  ibv_send_wr request_{};
  unsigned sent_ = 0;
  unsigned owed_ = 0;
};

class VerbsDoorway final : public Doorway {
 public:
  explicit VerbsDoorway(const std::string& address) : acceptor_({address, secret_}) {}

  [[nodiscard]] std::string endpoint() const override { return secret_ + acceptor_.endpoint(); }
  std::unique_ptr<Path> accept(const std::string& /*caller*/) override {
    return std::make_unique<VerbsPath>(acceptor_.accept(-1));
  }

 private:
  std::string secret_ = random_bytes(wire::kSecretBytes);
  Acceptor acceptor_;
};

class VerbsApproach final : public Approach {
 public:
  [[nodiscard]] std::string name() const override { return ""; }
  std::unique_ptr<Path> connect(const std::string& endpoint) override {
    transport::DialContext context{nullptr, endpoint.substr(0, wire::kSecretBytes)};
    return std::make_unique<VerbsPath>(transport::verbs::connect(
        endpoint.substr(wire::kSecretBytes), context, transport::Attempt()));
  }
};

using PostSend = int (*)(ibv_qp*, ibv_send_wr*, ibv_send_wr**);
std::map<const ibv_context*, PostSend> drivers;
std::atomic<std::uint64_t> posted{0};

int count_and_post(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused) {
  for (const ibv_send_wr* request = first; request != nullptr; request = request->next) ++posted;
  return drivers.at(pair->context)(pair, first, refused);
}

}  // namespace

std::unique_ptr<Doorway> verbs_doorway(const std::string& address) {
  return std::make_unique<VerbsDoorway>(address);
}

std::unique_ptr<Approach> verbs_approach() { return std::make_unique<VerbsApproach>(); }

std::uint64_t verbs_requests_posted() {
  // librdmacm opens each device once for the process, so Fallow's queue pairs use these tables.
  int count = 0;
  const Handle<ibv_context*, rdma_free_devices> devices(rdma_get_devices(&count));
  for (ibv_context* device : std::span(devices.get(), static_cast<std::size_t>(count))) {
    if (drivers.try_emplace(device, device->ops.post_send).second)
      device->ops.post_send = count_and_post;
  }
  return posted;
}

}  // namespace fallow::bench
