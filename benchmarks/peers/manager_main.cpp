// Loads a manager of its own with simulated executors, for `fallow-bench manager`:
// fallow-bench-manager NODES TIME. It prints lines of "NAME NUMBER...".
#include <unistd.h>

#include <iostream>

#include "benchmarks/measure/machine.hpp"
#include "benchmarks/measure/pairs.hpp"
#include "client/local/private_cluster.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/rpc/key.hpp"
#include "executor/service/manager_client.hpp"

namespace fallow::bench {
namespace {

constexpr unsigned kCores = 128;
constexpr Duration kWholeWithin = 3min;

/// An executor's own allocator and manager client, with a connection of its own. It admits every
/// offer, and starts no worker.
class SimulatedNode : NonMovable {
 public:
  SimulatedNode(std::size_t number, rpc::Client& rpc, EventLoop& loop, std::atomic<int>& welcomed)
      : settings_(settings_of(number)),
        manager_client_(
            settings_, {"127.0.0.1:9", "cgroups"}, allocator_, rpc, loop,
            {.on_registering = [](auto& /*registration*/) {},
             .on_welcome = [&, this] { welcomed += std::exchange(is_welcome_, true) ? 0 : 1; },
             .on_order = [this](const v1::NodeOrder& order) { handle(order); },
             .on_lost =
                 [&, this](const auto& /*why*/) {
                   welcomed -= std::exchange(is_welcome_, false) ? 1 : 0;
                 }}) {}

 private:
  static executor::Settings settings_of(std::size_t number) {
    executor::Settings settings;
    settings.name = fmt::format("n{:05}", number);
    settings.transports = {"shm", "verbs"};
    settings.lent.memory = 512 * kGiB;
    settings.lent.cores.resize(kCores);
    for (unsigned core = 0; core < kCores; ++core) settings.lent.cores[core].domain = core / 16;
    return settings;
  }

  void handle(const v1::NodeOrder& order) {
    if (order.has_lapse() && allocator_.lapse(order.lapse()))
      manager_client_.report_ended(order.lapse());
    if (!order.has_offer()) return;
    const v1::Grant& offer = order.offer();
    allocator_.offer({.id = offer.id(),
                      .lease = offer.lease(),
                      .user = offer.uid(),
                      .workers = offer.workers(),
                      .cores = {offer.cores().begin(), offer.cores().end()},
                      .memory_per_worker = offer.memory_per_worker(),
                      .ends = Clock::now() + 1h});
    if (offer.label() == "kept") allocator_.admit(offer.id());
  }

  executor::Settings settings_;
  executor::NodeAllocator allocator_{kCores, settings_.lent.memory};
  bool is_welcome_ = false;
  executor::ManagerClient manager_client_;
};

class Simulation : NonMovable {
 public:
  explicit Simulation(std::size_t nodes) : size_(nodes) {
    rpc::make_key(key_file_);
    start_manager("127.0.0.1:0");
    const rpc::Credentials credentials{.key = rpc::read_key(key_file_).value()};
    user_.emplace(manager_->manager(), credentials, 30s);
    daemons_.emplace(manager_->manager(), credentials, executor::Settings().heartbeat_timeout);
    thread_ = start_thread("nodes", [this] {
      for (std::size_t i = 0; i < size_; ++i)
        nodes_.emplace_back(i, *daemons_, nodes_loop_, welcomed_);
      nodes_loop_.run();
      nodes_.clear();
    });
  }
  ~Simulation() {
    nodes_loop_.post([this] { nodes_loop_.stop(); });
    thread_.join();
  }

  void await_nodes(std::size_t count) const {
    for (const Time deadline = Clock::now() + kWholeWithin;
         std::cmp_not_equal(welcomed_.load(), count); std::this_thread::sleep_for(10ms)) {
      if (Clock::now() > deadline)
        fail(ErrorCode::timed_out, "{} of {} nodes were registered after {}", welcomed_.load(),
             size_, format_duration(kWholeWithin));
    }
  }

  /// From the request until its grant is here, in nanoseconds.
  double grant(const char* label = "") {
    v1::LeaseRequest request;
    request.set_lease(fmt::format("l{}", ++leases_));
    request.set_label(label);
    request.set_workers(1);
    request.set_min_workers(1);
    request.set_cores_per_worker(1);
    request.set_wait_ms(10'000);
    std::optional<Error> failure;
    const Time start = Clock::now();
    const auto stream = user_->acquire(
        loop_, {[&](const v1::LeaseEvent& event) {
                  if (event.has_grant()) loop_.stop();
                },
                [&](const std::optional<Error>& error) {
                  failure =
                      error.value_or(Error(ErrorCode::unreachable, "the manager has stopped"));
                  loop_.stop();
                }});
    stream->send(std::move(request));
    loop_.run();
    if (failure) throw Error(*failure);
    return nanoseconds_since(start);
  }

  /// From the new manager's start until it has every node and lease again, in nanoseconds.
  double restart() {
    const std::string address = manager_->manager();
    manager_.reset();
    await_nodes(0);
    const Time start = Clock::now();
    start_manager(address);
    await_nodes(size_);
    const double time = nanoseconds_since(start);
    const int nodes = user_->list_nodes().nodes_size();
    const int leases = user_->list_leases().leases_size();
    if (std::cmp_not_equal(nodes, size_) || nodes != leases)
      fail(ErrorCode::protocol,
           "the manager came back with {} of {} nodes, and {} of as many leases", nodes, size_,
           leases);
    return time;
  }

  [[nodiscard]] double memory() const {
    return static_cast<double>(peak_resident_bytes(manager_->manager_pid()));
  }

 private:
  void start_manager(const std::string& address) {
    manager_.emplace(client::PrivateCluster::Options{
        .nodes = {},
        .listen = address,
        .key_file = key_file_,
        .manager_config = "log_level = 'warning'\nrequests_per_second = 1000000\n"});
  }

  std::size_t size_;
  TemporaryFolder folder_;
  std::string key_file_ = folder_.path() / "cluster.key";
  std::optional<client::PrivateCluster> manager_;
  std::optional<rpc::Client> user_;
  std::optional<rpc::Client> daemons_;
  EventLoop loop_;
  EventLoop nodes_loop_;
  std::atomic<int> welcomed_{0};
  std::list<SimulatedNode> nodes_;
  std::size_t leases_ = 0;
  std::thread thread_;
};

void print(const char* name, const Run& numbers) {
  std::cout << name;
  for (const double number : numbers) std::cout << ' ' << number;
  std::cout << '\n';
}

void print_grants(const char* name, Simulation& simulation, Duration length) {
  const auto run = [&] {
    Run samples(20);
    // A pause, in which the last grant is given back.
    for (double& sample : samples) std::this_thread::sleep_for(500us), sample = simulation.grant();
    return samples;
  };
  run();
  for (const Run& samples : alternate(length, run).product) print(name, samples);
}

void measure(std::size_t nodes, Duration length) {
  raise_file_limit();
  if (sysconf(_SC_OPEN_MAX) < static_cast<long>(nodes) + 100)
    fail(ErrorCode::limit_exceeded,
         "it needs a descriptor for each node. Raise `ulimit -Hn`, or lower --fleet");
  Simulation simulation(nodes);
  simulation.await_nodes(nodes);
  print_grants("grant", simulation, length);
  // A lease for each node, so that there is something to learn again.
  for (std::size_t i = 0; i < nodes; ++i) simulation.grant("kept");
  print_grants("held", simulation, length);
  print("memory", {simulation.memory()});
  print("restart", {simulation.restart()});
  print("memory", {simulation.memory()});
}

}  // namespace
}  // namespace fallow::bench

int main(int argc, char** argv) {
  using namespace fallow;
  try {
    if (argc != 3) fail(ErrorCode::invalid_argument, "it is started by `fallow-bench manager`");
    bench::measure(static_cast<std::size_t>(parse_number(argv[1], 1, 100'000)),
                   parse_duration(argv[2]));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
