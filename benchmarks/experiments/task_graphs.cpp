// Python's graphs of tasks beside Ray's and Dask's. peers/graphs.py has the cases.
#include "benchmarks/experiments/experiments.hpp"
#include "client/tools/cli/coprocess.hpp"
#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

struct GraphCase {
  const char* key;
  const char* name;
  int nodes = 1;
  double bytes = 0;  ///< At full scale.
};

constexpr std::array kGraphCases{
    GraphCase{"chain", "a task in a chain"},
    GraphCase{"independent", "an independent task"},
    GraphCase{"actor", "a call of an actor"},
    GraphCase{"broadcast", "one array to 50 tasks", 1, 100e6},
    GraphCase{"stencil", "the shortest efficient task of a stencil"},
    GraphCase{"tree", "the shortest efficient task of a tree"},
    GraphCase{"reduction", "the sum of 16 blocks on two nodes", 2, 64e6},
};

Command graphs_command(const BenchRun& bench_run, const std::vector<std::string>& arguments) {
  Command command{{bench_run.options().python,
                   installed_library(FALLOW_BIN_TO_LIB, "bench_graphs.py"),
                   sibling_program("fallow")}};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  return command;
}

/// One system with its workers, which stay from case to case.
class GraphSystem {
 public:
  GraphSystem(const BenchRun& bench_run, const std::string& name, int nodes, double scale)
      : name_(name),
        process_(graphs_command(bench_run, {name, std::to_string(nodes), std::to_string(scale)})) {}

  Run run(const GraphCase& graph_case) {
    process_.say(fmt::format("{}\n", graph_case.key), 1min);
    const auto answer = process_.hear("nanoseconds ", Clock::now() + 10min);
    if (!answer) fail(ErrorCode::function_failed, "{} has failed. Its error is above", name_);
    if (const auto time = to_number<double>(*answer); time && *time > 0) return {*time};
    fail(ErrorCode::limit_exceeded, "{} is not efficient even with the longest tasks", name_);
  }

 private:
  std::string name_;
  Coprocess process_;
};

/// With no `peer` it measures Fallow alone.
void compare_graphs(BenchRun& bench_run, const std::string& peer, int nodes) {
  const double scale = std::min(1.0, std::chrono::duration<double>(bench_run.length()).count());
  GraphSystem ours(bench_run, "fallow", nodes, scale);
  std::optional<GraphSystem> theirs;
  if (!peer.empty()) theirs.emplace(bench_run, peer, nodes, scale);
  for (const GraphCase& graph_case : kGraphCases) {
    if (graph_case.nodes != nodes) continue;
    bench_run.attempt(graph_case.name + (theirs ? " beside " + peer : ""), [&] {
      const Runner product = [&] { return ours.run(graph_case); };
      const Runner baseline = theirs ? [&] { return theirs->run(graph_case); } : Runner();
      product();
      if (baseline) baseline();
      Result result{.name = graph_case.name,
                    .place = {.transport = nodes == 1 ? "shm" : "tcp", .is_this_machine = true},
                    .baseline = peer,
                    .samples = alternate(0s, product, baseline)};
      if (graph_case.bytes > 0) result.bytes = static_cast<std::size_t>(graph_case.bytes * scale);
      bench_run.add(std::move(result));
    });
  }
}

}  // namespace

void measure_graphs(BenchRun& bench_run) {
  bench_run.attempt("graphs", [&] {
    std::vector<std::string> peers;
    for (const std::string& line : split(output_of(graphs_command(bench_run, {}), 1min), '\n')) {
      const auto words = words_in(line);
      if (words.size() == 1)
        bench_run.skip("graphs beside " + line, "it is not installed for this --python");
      if (words.size() != 2) continue;
      bench_run.record_version(peers.emplace_back(words[0]), std::string(words[1]));
    }
    if (peers.empty()) peers.emplace_back();
    for (const std::string& peer : peers) {
      for (const int nodes : {1, 2}) compare_graphs(bench_run, peer, nodes);
    }
  });
}

}  // namespace fallow::bench
