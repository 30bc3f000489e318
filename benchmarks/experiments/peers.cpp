// Fallow beside Open MPI and gRPC, and its baselines beside the usual tools.
#include <fcntl.h>

#include <sstream>

#include "benchmarks/experiments/experiments.hpp"
#include "benchmarks/functions/calls.hpp"
#include "benchmarks/peers/grpc.hpp"
#include "benchmarks/stand.hpp"
#include "common/base/address.hpp"
#include "common/base/affinity.hpp"
#include "common/base/capture.hpp"
#include "common/base/conversation.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

std::vector<std::string> words_in(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

bool is_tcp(const Place& place) {
  return place.transport == "fabric:net" || place.transport == "fabric:tcp";
}

/// Which of Open MPI's components reach an RDMA device differs from site to site.
const char* name_of_mpi(const Place& place) {
  if (place.transport == "shm") return "MPI over shared memory";
  if (is_tcp(place)) return "MPI over TCP";
  if (place.is_this_machine)
    fail(ErrorCode::system, "on one machine, Open MPI would use shared memory instead");
  return "MPI over the wire that it picks";
}

/// Two ranks, on the client's core and the worker's, and over the same kind of wire.
Command mpi_command(const Study& study, const Stand& stand, const Place& place) {
  Command command{words_in(study.options().mpirun)};
  if (command.arguments.empty() || find_program(command.arguments.front()).empty())
    fail(ErrorCode::system, "there is no {} in PATH. Load an MPI module, or see --mpirun",
         quote(study.options().mpirun));
  const auto add = [&](const std::string& text) {
    std::ranges::copy(words_in(text), std::back_inserter(command.arguments));
  };
  add("--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 0 -np 2");
  add(place.is_this_machine ? "--mca oob_tcp_if_include lo --host" : "--host");
  command.arguments.push_back(place.is_this_machine ? "localhost:2" : "localhost," + place.node);
  if (place.transport == "shm") add("--mca pml ob1 --mca btl self,vader");
  if (is_tcp(place))
    add("--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include " +
        IpAddress::parse(stand.worker().address, 1).value().source().interface());
  command.arguments.push_back(sibling_program("fallow-bench-mpi"));
  add(fmt::format("{} {}", stand.own_cpu(), stand.worker().cpus.at(0)));
  return command;
}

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
  // It must be asleep while a rank has its core.
  constexpr Duration kHotFor = 200us;
  LeaseOptions options = study.one_worker(Code::plain, Polling::adaptive);
  const std::vector<int> allowed = allowed_cpus();
  options.hot_for = kHotFor;
  std::optional<Stand> stand(std::in_place, study, options);
  const Place place = study.place_of(stand->lease());
  const char* peer = name_of_mpi(place);
  Command command = mpi_command(study, *stand, place);
  const Fd complaints = make_memfd("mpirun");
  command.fds = {-1, -1, complaints.get()};
  pin_to(allowed);
  Conversation ranks(command);
  pin_to({stand->own_cpu()});
  const auto hear = [&](const char* mark) {
    auto line = ranks.hear(mark, Clock::now() + 60s);
    if (line) return *line;
    const Fd again(open(path_of(complaints.get()).c_str(), O_RDONLY | O_CLOEXEC));
    fail(ErrorCode::system, "`{}` gave no answer: {}", join(command.arguments, " "),
         trim(read_all(again.get(), kGiB, "it").substr(0, 600)));
  };
  study.note_version("mpi", printable(hear("ready ")));
  sweep_against(study, *stand, peer, [&](const Shape& shape, const Pace& pace) {
    return [&, shape, pace] {
      std::this_thread::sleep_for(2 * kHotFor);
      ranks.say(fmt::format("{} 1 {}\n", shape.request_bytes, pace.samples), 60s);
      return numbers_in(hear("run"));
    };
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

Run numbers_in(const std::string& line) {
  Run numbers;
  for (const std::string& word : words_in(line)) {
    if (const auto number = to_number<double>(word)) numbers.push_back(*number);
  }
  if (numbers.empty()) fail(ErrorCode::protocol, "a helper printed {}", quote(line));
  return numbers;
}

void measure_peers(Study& study) {
  const std::string beside = " beside " + study.transport();
  study.attempt("MPI" + beside, [&] { measure_against_mpi(study); });
  study.attempt("gRPC" + beside, [&] { measure_against_grpc(study); });
  if (study.transport() == "shm") return;
  const std::string tool = study.transport() == "verbs" ? "ib_write_lat" : "fi_pingpong";
  study.attempt(tool, [&] { check_baseline(study, tool); });
}

}  // namespace fallow::bench
