#include "benchmarks/bare/path.hpp"
#include "common/net/address.hpp"
#include "common/transport/fabric/endpoint.hpp"

namespace fallow::bench {
namespace {

using namespace transport::fabric;

/// Untagged messages, as fi_pingpong sends. Unless it sleeps, its queue has no wait object: the
/// least that the provider can be asked for.
class FabricPath final : public MessagePath<FabricPath> {
 public:
  FabricPath(const Provider& provider, const std::string& host, const Terms& terms)
      : MessagePath(terms),
        endpoint_(provider, host, 0, terms.sleeps),
        region_(endpoint_.register_local(memory_.bytes(), FI_SEND | FI_RECV)),
        owed_(terms.shape.window) {
    std::ranges::fill(memory_.bytes(), std::byte{0});
    for (Operation& operation : sends_) free_sends_.push_back(&operation);
    repost();
  }
  ~FabricPath() override { endpoint_.close(); }

  Endpoint& endpoint() { return endpoint_; }
  ByteSpan incoming() { return memory_.bytes().first(side_bytes()); }
  ByteSpan outgoing() { return memory_.bytes().subspan(side_bytes(), side_bytes()); }

  void send(std::size_t size) {
    Watchdog::until([&] {
      const bool is_sent = try_send(size);
      if (!is_sent) poll(false);
      return is_sent;
    });
    repost();
  }

  void receive(bool sleeps) {
    Watchdog::until(
        [&] {
          if (arrived_ == 0) poll(sleeps);
          return arrived_ > 0;
        },
        sleeps);
    --arrived_;
    ++owed_;
  }

  /// The provider moves a large message only while it is polled.
  void finish() {
    Watchdog::until([this] {
      if (free_sends_.size() < sends_.size()) poll(false);
      return free_sends_.size() == sends_.size();
    });
  }

 private:
  struct Operation {
    fi_context2 scratch{};
    bool is_receive = false;
  };

  static bool succeeded(long result) {
    if (result < 0 && result != -FI_EAGAIN && result != -FI_ETIMEDOUT && result != -FI_EINTR) {
      fail(ErrorCode::system, "the bare libfabric path failed: {}", error_text(result));
    }
    return result >= 0;
  }

  bool try_send(std::size_t size) {
    if (size <= endpoint_.info().tx_attr->inject_size)
      return succeeded(fi_inject(endpoint_.get(), outgoing().data(), size, endpoint_.peer()));
    if (free_sends_.empty() ||
        !succeeded(fi_send(endpoint_.get(), outgoing().data(), size, region_->descriptor,
                           endpoint_.peer(), free_sends_.back())))
      return false;
    free_sends_.pop_back();
    return true;
  }

  void poll(bool sleeps) {
    fi_cq_entry entry{};
    if (!succeeded(sleeps && endpoint_.can_block()
                       ? fi_cq_sread(endpoint_.queue(), &entry, 1, nullptr, 1000)
                       : fi_cq_read(endpoint_.queue(), &entry, 1)) ||
        entry.op_context == nullptr)
      return;
    auto* operation = static_cast<Operation*>(entry.op_context);
    if (operation->is_receive) ++arrived_;
    if (!operation->is_receive) free_sends_.push_back(operation);
  }

  void repost() {
    for (; owed_ > 0; --owed_) {
      Operation& operation = receives_[posted_++ % receives_.size()] = {.is_receive = true};
      Watchdog::until([&] {
        return succeeded(fi_recv(endpoint_.get(), memory_.data(), side_bytes(), region_->descriptor,
                                 FI_ADDR_UNSPEC, &operation));
      });
    }
  }

  Mapping memory_ = Mapping::for_payload(2 * side_bytes());
  std::array<Operation, 2 * kWidestWindow> receives_;
  std::array<Operation, 2 * kWidestWindow> sends_;
  std::vector<Operation*> free_sends_;
  Endpoint endpoint_;
  std::unique_ptr<FabricRegion> region_;
  std::size_t owed_;
  std::size_t posted_ = 0;
  std::size_t arrived_ = 0;
};

class FabricEnd final : public PathListener, public PathDialer {
 public:
  FabricEnd(const std::string& transport, const std::string& host, const Terms& terms)
      : path_(std::make_unique<FabricPath>(
            *std::ranges::find(kProviders, transport, &Provider::transport), host, terms)) {}

  [[nodiscard]] std::string name() const override { return path_->endpoint().name(); }
  [[nodiscard]] std::string endpoint() const override { return name(); }
  std::unique_ptr<Path> accept(const std::string& caller) override { return connect(caller); }
  std::unique_ptr<Path> connect(const std::string& endpoint) override {
    path_->endpoint().set_peer(endpoint);
    return std::move(path_);
  }

 private:
  std::unique_ptr<FabricPath> path_;
};

}  // namespace

std::unique_ptr<PathListener> fabric_listener(const std::string& transport,
                                              const std::string& address, const Terms& terms) {
  return std::make_unique<FabricEnd>(transport, address, terms);
}

std::unique_ptr<PathDialer> fabric_dialer(const std::string& transport, const std::string& address,
                                          const Terms& terms) {
  const auto worker = IpAddress::parse(address, 1);
  if (!worker) fail(ErrorCode::protocol, "the worker's address is malformed");
  return std::make_unique<FabricEnd>(transport, worker->source().host(), terms);
}

}  // namespace fallow::bench
