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
void sweep_against(Study& study, Stand& stand, const std::string& peer,
                   const std::function<Runner(const Shape&, const Pace&)>& prepare) {
  const Function copy = stand.lease().function("copy");
  for (const std::size_t size : study.sizes()) {
    const Shape shape = Shape::of(size, true);
    Payloads payloads(stand.lease(), size);
    const Trips trips = [&](std::size_t count) { payloads.call(copy, shape, count); };
    const Pace pace = stand.pace_for(trips);
    Result result = stand.result("against " + peer);
    result.bytes = size;
    result.x = size;
    result.baseline = peer;
    result.samples =
        alternate(study.length(), [&] { return sample_run(pace, trips); }, prepare(shape, pace));
    study.add(std::move(result));
  }
}

void measure_against_mpi(Study& study) {
  LeaseOptions options = study.one_worker(Code::plain, Polling::adaptive);
  options.hot_for = Mpi::kWorkersHotFor;
  const std::vector<int> allowed = allowed_cpus();
  Stand stand(study, options);
  const WorkerInfo& worker = stand.worker();
  pin_to(allowed);
  Mpi mpi(study, study.place_of(stand.lease()), worker,
          {{{"localhost", stand.own_cpu()}, {worker.node, worker.cpus.at(0)}}});
  pin_to({stand.own_cpu()});
  sweep_against(study, stand, mpi.name(), [&](const Shape& shape, const Pace& pace) {
    return [&mpi, drill = Drill{Drill::Kind::touched_ping_pong, shape.request_bytes,
                                pace.samples}] { return mpi.run(drill); };
  });
}

void measure_against_grpc(Study& study) {
  study.note_version("grpc", grpc_version());
  Stand stand(study, Code::grpc, Polling::hot);
  sweep_against(study, stand, "gRPC unary over TCP", [&](const Shape& shape, const Pace& pace) {
    Terms terms{shape};
    const ByteSpan head = bytes_in(terms);
    const std::string order = std::string(reinterpret_cast<const char*>(head.data()), head.size()) +
                              stand.worker().address;
    stand.open_path(*grpc_approach(terms), stand.lease().function("grpc_listen")(order));
    return [&stand, few = Pace{.samples = std::min<std::size_t>(pace.samples, 100)}] {
      return stand.run_path(few);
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
double run_tool(const Stand& stand, const Tool& tool) {
  const std::string order = join(tool.server, "\n");
  PendingBuffer server = stand.lease().function("run_tool").submit(bytes_of(order));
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

void check_baseline(Study& study, const std::string& name) {
  if (find_program(name).empty())
    fail(ErrorCode::system, "it is not in PATH. Install perftest, or libfabric's tools");
  Stand stand(study, Code::baselines, Polling::hot);
  const Payloads payloads(stand.lease(), 8);
  stand.open_path({}, payloads);
  const auto trips =
      static_cast<std::size_t>(std::clamp(1e8 / quantile(stand.run_path({}), 0.5), 200.0, 20000.0));
  // ib_write_lat gives a median, and fi_pingpong a mean.
  const Pace pace =
      study.transport() == "verbs" ? Pace{.samples = trips} : Pace{.samples = 1, .group = trips};
  Result result = stand.result("the bare baseline");
  result.bytes = 8;
  result.baseline = name;
  result.samples = alternate(
      0s, [&] { return stand.run_path(pace); },
      [&] { return Run{run_tool(stand, tool_for(stand.worker(), trips))}; });
  study.add(std::move(result));
}

}  // namespace

void measure_peers(Study& study) {
  const std::string beside = " beside " + study.transport();
  study.attempt("MPI" + beside, [&] { measure_against_mpi(study); });
  study.attempt("gRPC" + beside, [&] { measure_against_grpc(study); });
  if (study.transport() == "shm") return;
  const std::string tool = study.transport() == "verbs" ? "ib_write_lat" : "fi_pingpong";
  study.attempt(tool, [&] { check_baseline(study, tool); });
}

}  // namespace fallow::bench
