// Fallow beside Open MPI and gRPC, and its baselines beside the usual tools.
#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/fixture.hpp"
#include "benchmarks/functions/calls.hpp"
#include "benchmarks/peers/grpc.hpp"
#include "benchmarks/peers/lines.hpp"
#include "benchmarks/peers/mpi.hpp"
#include "common/base/affinity.hpp"
#include "common/base/capture.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

/// Times calls that touch every byte, at each size, against what `prepare` gives for it.
void sweep_against(BenchRun& bench_run, Fixture& fixture, const std::string& peer,
                   const std::function<Runner(const CallSizes&, const Pace&)>& prepare) {
  const Function copy = fixture.lease().function("copy");
  for (const std::size_t size : bench_run.sizes()) {
    const CallSizes shape = CallSizes::of(size, true);
    Payloads payloads(fixture.lease(), size);
    const Trips trips = [&](std::size_t count) { payloads.call(copy, shape, count); };
    const Pace pace = fixture.pace_for(trips);
    Result result = fixture.result("against " + peer);
    result.bytes = size;
    result.x = size;
    result.baseline = peer;
    result.samples = alternate(
        bench_run.length(), [&] { return sample_run(pace, trips); }, prepare(shape, pace));
    bench_run.add(std::move(result));
  }
}

void measure_against_mpi(BenchRun& bench_run) {
  LeaseOptions options = bench_run.one_worker(Code::plain, Polling::adaptive);
  options.hot_for = Mpi::kWorkersHotFor;
  const std::vector<int> allowed = allowed_cpus();
  Fixture fixture(bench_run, options);
  const WorkerInfo& worker = fixture.worker();
  pin_to(allowed);
  Mpi mpi(bench_run, bench_run.place_of(fixture.lease()), worker,
          {{{"localhost", fixture.own_cpu()}, {worker.node, worker.cpus.at(0)}}});
  pin_to({fixture.own_cpu()});
  sweep_against(bench_run, fixture, mpi.name(), [&](const CallSizes& shape, const Pace& pace) {
    return [&mpi, drill = Drill{Drill::Kind::touched_ping_pong, shape.request_bytes,
                                pace.samples}] { return mpi.run(drill); };
  });
}

void measure_against_grpc(BenchRun& bench_run) {
  bench_run.record_version("grpc", grpc_version());
  Fixture fixture(bench_run, Code::grpc, Polling::hot);
  sweep_against(
      bench_run, fixture, "gRPC unary over TCP", [&](const CallSizes& shape, const Pace& pace) {
        Terms terms{shape};
        const ByteSpan head = bytes_in(terms);
        const std::string order =
            std::string(reinterpret_cast<const char*>(head.data()), head.size()) +
            fixture.worker().address;
        fixture.open_path(*grpc_dialer(terms), fixture.lease().function("grpc_listen")(order));
        return [&fixture, few = Pace{.samples = std::min<std::size_t>(pace.samples, 100)}] {
          return fixture.run_path(few);
        };
      });
}

/// A ping-pong program that comes with the transport's library.
struct Tool {
  std::vector<std::string> server;
  std::vector<std::string> client;
  /// Of its line of results, which gives microseconds one way.
  std::size_t column = 0;
};

Tool tool_for(const WorkerInfo& worker, std::size_t trips) {
  const auto port = 20000 + random_number() % 10000;
  if (worker.transport == "verbs") {
    const std::string both =
        fmt::format("ib_write_lat --rdma_cm --CPU-freq -s 8 -n {} -p {}", trips, port);
    return {words_in(both), words_in(both + " " + worker.address), 4};
  }
  const std::string both =
      fmt::format("fi_pingpong -p {} -e rdm -S 8 -I {}",
                  worker.transport.substr(worker.transport.find(':') + 1), trips);
  return {words_in(fmt::format("{} -B {}", both, port)),
          words_in(fmt::format("{} -P {} {}", both, port, worker.address)), 6};
}

/// Its server runs on the worker's core. Returns a round trip, in nanoseconds.
double run_tool(const Fixture& fixture, const Tool& tool) {
  const std::string order = join(tool.server, "\n");
  PendingBuffer server = fixture.lease().function("run_tool").submit(bytes_of(order));
  for (const Time deadline = Clock::now() + 20s;;) {
    if (server.wait_for(200ms)) server.get();
    std::string output;
    try {
      output = output_of({tool.client}, 60s);
    } catch (const Error&) {
      if (Clock::now() < deadline) continue;  // The server may not be listening yet.
      throw;
    }
    server.get();
    for (const std::string& line : split(output, '\n')) {
      const auto words = words_in(line);
      const auto time = words.size() > tool.column && words[0] == "8"
                            ? to_number<double>(words[tool.column])
                            : std::nullopt;
      if (time) return 2000 * *time;
    }
    fail(ErrorCode::system, "it printed no result: {}", quote(output));
  }
}

void check_baseline(BenchRun& bench_run, const std::string& name) {
  if (find_program(name).empty())
    fail(ErrorCode::system, "it is not in PATH. Install perftest, or libfabric's tools");
  Fixture fixture(bench_run, Code::baselines, Polling::hot);
  const Payloads payloads(fixture.lease(), 8);
  fixture.open_path({}, payloads);
  const auto trips = static_cast<std::size_t>(
      std::clamp(1e8 / quantile(fixture.run_path({}), 0.5), 200.0, 20000.0));
  // ib_write_lat gives a median, and fi_pingpong a mean.
  const Pace pace = bench_run.transport() == "verbs" ? Pace{.samples = trips}
                                                     : Pace{.samples = 1, .group = trips};
  Result result = fixture.result("the bare baseline");
  result.bytes = 8;
  result.baseline = name;
  result.samples = alternate(
      0s, [&] { return fixture.run_path(pace); },
      [&] { return Run{run_tool(fixture, tool_for(fixture.worker(), trips))}; });
  bench_run.add(std::move(result));
}

}  // namespace

void measure_peers(BenchRun& bench_run) {
  const std::string beside = " beside " + bench_run.transport();
  bench_run.attempt("MPI" + beside, [&] { measure_against_mpi(bench_run); });
  bench_run.attempt("gRPC" + beside, [&] { measure_against_grpc(bench_run); });
  // These have no library, and so no tool of its own to check the baseline with.
  if (bench_run.transport() == "shm" || bench_run.transport() == "tcp") return;
  const std::string tool = bench_run.transport() == "verbs" ? "ib_write_lat" : "fi_pingpong";
  bench_run.attempt(tool, [&] { check_baseline(bench_run, tool); });
}

}  // namespace fallow::bench
