#pragma once

#include <fallow/client.hpp>
#include <set>

#include "benchmarks/report/report.hpp"
#include "common/base/handle.hpp"

namespace fallow::bench {

struct Options {
  std::string transport = "auto";
  /// For each case. Unset leaves it to the experiment.
  std::optional<Duration> length;
  Bytes largest = 64 * kMiB;
  int most_workers = 128;
  int fleet = 5000;
  std::string mpirun = "mpirun";
  std::string python = "python3";
  /// What every lease has: nodes, account and partition.
  LeaseOptions lease;
};

/// The libraries of functions: see CMakeLists.txt.
enum class Code { plain, baselines, grpc, workloads };

/// The transports and nodes of some leases.
struct Placements {
  std::set<std::string> transports;
  std::set<std::string> nodes;

  void note(const Lease& lease);
};

/// One run of the benchmark: its cluster, and what it has found so far.
class BenchRun : NonMovable {
 public:
  BenchRun(Options options, Report& report, bool needs_cluster);
  ~BenchRun();

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Client& client() const { return *client_; }

  /// Has what follows go into `chapter`, and its leases use `transport`, with `length` for a case.
  void turn_to(Chapter& chapter, const std::string& transport, Duration length);
  [[nodiscard]] const std::string& transport() const { return transport_; }
  [[nodiscard]] Duration length() const { return length_; }

  /// For one worker, always on the same node, whose hardware goes into the report.
  LeaseOptions one_worker(Code code, Polling polling);
  /// For workers on any node that the transport reaches. A network transport gets other machines,
  /// if any has an idle core.
  [[nodiscard]] LeaseOptions many_workers(Code code, int workers) const;
  /// How many such a lease could have now, up to the most that the user allows.
  [[nodiscard]] int idle_cores() const;
  /// Names each transport and node that it has.
  [[nodiscard]] Place place_of(const Lease& lease) const;
  [[nodiscard]] Place place_of(const Placements& where) const;
  /// The payloads from `least` to the largest that the user allows.
  [[nodiscard]] std::vector<std::size_t> sizes(std::size_t least = 1) const;

  /// Returns the copy that is kept, with its summaries.
  Result& add(Result result);
  /// Runs `part`. If it fails, or fails for want of something, the report says which, and the run
  /// goes on.
  void attempt(const std::string& what, const std::function<void()>& part);
  void skip(const std::string& what, const std::string& why) { report_.skipped[what] = why; }
  void record_version(const std::string& name, const std::string& version) {
    report_.versions[name] = version;
  }

 private:
  struct Cluster;
  struct Node {
    std::string name;
    int idle_cores = 0;
    bool is_this_machine = false;
  };

  /// Those that the user allows.
  [[nodiscard]] std::vector<Node> list_nodes() const;
  /// Those of them that the transport is to be measured on.
  [[nodiscard]] std::vector<Node> nodes_to_use() const;
  std::string choose_node();

  Options options_;
  Report& report_;
  std::unique_ptr<Cluster> own_cluster_;
  std::optional<Client> client_;
  std::map<std::string, std::string> chosen_nodes_;  ///< By transport.
  mutable std::map<std::string, bool> is_this_machine_;
  Chapter* chapter_ = nullptr;
  std::string transport_;
  Duration length_{};
};

/// Runs `fallow` on the run's cluster, and returns what it printed.
std::string run_fallow(std::vector<std::string> arguments);

/// What `fallow usage` says of one lease.
struct Charge {
  double held = 0;
  double in_functions = 0;
  double polling = 0;
};
/// Waits until that many calls have been accounted for.
Charge charge_for(const std::string& lease, std::size_t calls);

}  // namespace fallow::bench
