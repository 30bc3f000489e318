#include "benchmarks/latency.hpp"

#include <unistd.h>

#include "benchmarks/bare/path.hpp"
#include "common/base/address.hpp"
#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/units.hpp"

namespace fallow::bench {
namespace {

constexpr Pace kSharedMemoryPace{.samples = 200, .group = 16};
constexpr Pace kNetworkPace{.samples = 100};
constexpr Pace kWarmPace{.samples = 40, .gap = 300us};

ByteView bytes_of(const std::string& text) { return std::as_bytes(std::span(text)); }

/// One worker, with the calling thread pinned to another core for as long as this lasts.
class Bench : Pinned {
 public:
  Bench(const Client& client, const std::string& transport, Polling polling, Duration length)
      : lease_(client.lease({.code = installed_library(FALLOW_BIN_TO_LIB, "bench.so"),
                             .transport = transport,
                             .polling = polling})),
        worker_(lease_.workers().at(0)),
        state_(polling == Polling::hot ? "hot" : "warm"),
        length_(length) {
    std::vector<int> others = own_cpus_;
    const auto address = IpAddress::parse(worker_.address, 1);
    if (worker_.transport == "shm" || (address && address->source().host() == worker_.address)) {
      std::erase_if(others, [this](int cpu) { return std::ranges::count(worker_.cpus, cpu) > 0; });
    }
    if (others.empty()) {
      fail(ErrorCode::invalid_argument,
           "the baselines need a core beside the worker's: allow two or more");
    }
    pin_to({others.front()});
  }
  ~Bench() {
    try {
      pin_to(own_cpus_);
    } catch (const Error& error) {
      notice(error.what());
    }
  }

  Result over_shared_memory(bool sleeps) {
    const Buffer memory = lease_.buffer(4096);
    std::ranges::fill(memory, std::byte{0});
    lease_.function("bare_share")(bytes_of(sleeps ? "futex" : "spin"), memory);
    const auto path = sleeps ? futex_path(memory) : cache_line_path(memory);
    return against(*path, sleeps ? kWarmPace : kSharedMemoryPace,
                   sleeps ? "futex wake" : "cache-line ping-pong");
  }

  Result over_network() {
    const bool is_verbs = worker_.transport == "verbs";
    const auto approach =
        is_verbs ? verbs_approach() : fabric_approach(worker_.transport, worker_.address);
    const Buffer endpoint =
        lease_.function("bare_listen")(worker_.transport + " " + worker_.address);
    const std::string name = approach->name();
    const Pending accepted = lease_.function("bare_accept").submit(bytes_of(name), {});
    const auto path = approach->connect(std::string(endpoint.text()));
    accepted.get();
    Result result =
        against(*path, kNetworkPace, is_verbs ? "RDMA write ping-pong" : "fi_inject ping-pong");
    if (is_verbs) count_requests(result);
    return result;
  }

  Result with_large_buffers() {
    constexpr std::size_t kLarge = 64 * kMiB;
    const Function touch = lease_.function("touch");
    const Buffer in = lease_.buffer(kLarge);
    const Buffer out = lease_.buffer(kLarge);
    std::ranges::fill(in, std::byte{7});
    const auto run = [&](std::size_t size) {
      *out.data() = {};
      const double time = time_run(kSharedMemoryPace, [&](std::size_t count) {
        for (; count > 0; --count) touch({in.data(), size}, {out.data(), size});
      });
      if (*out.data() != *in.data()) fail(ErrorCode::protocol, "touch gave a wrong reply");
      return time;
    };
    return {worker_.transport,
            worker_.node,
            state_,
            kLarge,
            "8-byte call",
            compare(length_, [&] { return run(kLarge); }, [&] { return run(8); })};
  }

 private:
  void echo(std::size_t count) {
    std::uint64_t reply = 0;
    for (; count > 0; --count) {
      ++sent_;
      echo_(std::as_bytes(std::span(&sent_, 1)), std::as_writable_bytes(std::span(&reply, 1)));
      if (reply != sent_) fail(ErrorCode::protocol, "echo gave a wrong reply");
    }
  }

  Result against(Path& path, const Pace& pace, const char* baseline) {
    const Function pong = lease_.function("bare_pong");
    const std::string trips = std::to_string(pace.round_trips());
    const auto product = [&] { return time_run(pace, [this](std::size_t count) { echo(count); }); };
    const auto bare = [&] {
      const Pending peer = pong.submit(bytes_of(trips), {});
      const double time = time_run(pace, [&](std::size_t count) { path.ping(count); });
      peer.get();
      return time;
    };
    return {worker_.transport, worker_.node, state_, 8, baseline, compare(length_, product, bare)};
  }

  void count_requests(Result& result) {
    constexpr std::size_t kCalls = 1000;
    const auto at_worker = [posted = lease_.function("requests_posted")] {
      return std::stod(std::string(posted("").text()));
    };
    const double worker_before = at_worker();
    const std::uint64_t client_before = verbs_requests_posted();
    echo(kCalls);
    result.client_requests = static_cast<double>(verbs_requests_posted() - client_before) / kCalls;
    // The first count's own reply falls between the two.
    result.worker_requests = (at_worker() - worker_before) / (kCalls + 1);
  }

  std::vector<int> own_cpus_ = allowed_cpus();
  Lease lease_;
  Function echo_ = lease_.function("echo");
  WorkerInfo worker_;
  std::string state_;
  Duration length_;
  std::uint64_t sent_ = 0;
};

}  // namespace

std::vector<Result> measure_latency(const Client& client, const std::string& transport,
                                    Duration length) {
  if (transport != "shm") return {Bench(client, transport, Polling::hot, length).over_network()};
  std::vector<Result> results;
  results.push_back(Bench(client, transport, Polling::hot, length).over_shared_memory(false));
  results.push_back(Bench(client, transport, Polling::warm, length).over_shared_memory(true));
  results.push_back(Bench(client, transport, Polling::hot, length).with_large_buffers());
  return results;
}

}  // namespace fallow::bench
