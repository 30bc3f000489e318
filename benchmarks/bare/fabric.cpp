#include "benchmarks/bare/path.hpp"
#include "common/base/address.hpp"
#include "common/transport/fabric/endpoint.hpp"

namespace fallow::bench {
namespace {

using namespace transport::fabric;

constexpr std::size_t kBytes = 8;

/// Untagged injects, and a queue with no wait object: the least that the provider can be asked for.
class FabricPath final : public Path {
 public:
  FabricPath(const Provider& provider, const std::string& host)
      : endpoint_(provider, host, 0, false),
        region_(endpoint_.register_local(memory_.bytes(), FI_RECV)) {
    repost();
  }
  ~FabricPath() override { endpoint_.close(); }

  Endpoint& endpoint() { return endpoint_; }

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
  static bool succeeded(long result) {
    if (result < 0 && result != -FI_EAGAIN) {
      fail(ErrorCode::system, "the bare libfabric path failed: {}", error_text(result));
    }
    return result >= 0;
  }

  void poll() {
    fi_cq_entry entry{};
    if (succeeded(fi_cq_read(endpoint_.queue(), &entry, 1))) has_arrived_ = true;
  }

  void repost() {
    Watchdog::until([this] {
      return succeeded(fi_recv(endpoint_.get(), memory_.data(), kBytes, region_->descriptor,
                               FI_ADDR_UNSPEC, &context_));
    });
  }

  void send() {
    const std::uint64_t payload = 0;
    Watchdog::until([&] {
      const bool sent = succeeded(fi_inject(endpoint_.get(), &payload, kBytes, endpoint_.peer()));
      if (!sent) poll();
      return sent;
    });
    if (std::exchange(owes_receive_, false)) repost();
  }

  void receive() {
    Watchdog::until([this] {
      if (!has_arrived_) poll();
      return std::exchange(has_arrived_, false);
    });
    owes_receive_ = true;
  }

  Mapping memory_ = Mapping::anonymous(kBytes);
  fi_context2 context_{};
  Endpoint endpoint_;
  std::unique_ptr<FabricRegion> region_;
  bool has_arrived_ = false;
  bool owes_receive_ = false;
};

class FabricEnd final : public Doorway, public Approach {
 public:
  FabricEnd(const std::string& transport, const std::string& host)
      : path_(std::make_unique<FabricPath>(find_provider(transport), host)) {}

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

std::unique_ptr<Doorway> fabric_doorway(const std::string& transport, const std::string& address) {
  return std::make_unique<FabricEnd>(transport, address);
}

std::unique_ptr<Approach> fabric_approach(const std::string& transport,
                                          const std::string& address) {
  const auto worker = IpAddress::parse(address, 1);
  if (!worker) fail(ErrorCode::protocol, "the worker's address is malformed");
  return std::make_unique<FabricEnd>(transport, worker->source().host());
}

}  // namespace fallow::bench
