#include "benchmarks/bench_run.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "client/api/settings.hpp"
#include "client/local/private_cluster.hpp"
#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/net/host_list.hpp"
#include "common/rpc/key.hpp"

namespace fallow::bench {
namespace {

std::string path_of(Code code) {
  constexpr std::array kNames{"bench_plain.so", "bench.so", "bench_grpc.so", "bench_workloads.so"};
  return installed_library(FALLOW_BIN_TO_LIB, kNames.at(static_cast<std::size_t>(code)));
}

/// Clears the line of progress, and writes `text` on it.
void show_progress(const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\033[K{}", printable(text).substr(0, 78));
}

}  // namespace

/// A Client's own would be out of reach of the commands that we run.
struct BenchRun::Cluster : client::PrivateCluster {
  Cluster() : PrivateCluster(Options()) {
    notice("no manager is configured (FALLOW_MANAGER), so a private cluster runs on this machine");
    setenv("FALLOW_MANAGER", manager().c_str(), 1);
    setenv(rpc::kKeyVariable, key_text().c_str(), 1);
  }
};

BenchRun::BenchRun(Options options, Report& report, bool needs_cluster)
    : options_(std::move(options)), report_(report) {
  options_.lease.nodes = read_hosts(options_.lease.nodes, "--nodelist");
  options_.lease.exclude = read_hosts(options_.lease.exclude, "--exclude");
  if (!needs_cluster) return;
  if (const auto settings = client::Settings::find();
      settings.manager.empty() && settings.private_cluster)
    own_cluster_ = std::make_unique<Cluster>();
  client_.emplace();
}

BenchRun::~BenchRun() { show_progress(""); }

void BenchRun::turn_to(Chapter& chapter, const std::string& transport, Duration length) {
  chapter_ = &chapter;
  transport_ = transport;
  length_ = options_.length.value_or(length);
  show_progress(fmt::format("{} {}", chapter.name, transport));
}

std::vector<BenchRun::Node> BenchRun::list_nodes() const {
  const LeaseOptions& lease = options_.lease;
  std::vector<Node> nodes;
  for (const auto& entry : nlohmann::json::parse(run_fallow({"nodes", "--json"}))) {
    const Node node{entry.at("name"), entry.at("idle_cores"), entry.at("is_this_machine")};
    is_this_machine_[node.name] = node.is_this_machine;
    const auto& slurm = entry.at("slurm");
    const bool is_in_partition =
        lease.partition.empty() || slurm.is_null() ||
        slurm.at("partitions").get<std::set<std::string>>().contains(lease.partition);
    if (is_in_partition && !names_node(lease.exclude, node.name) &&
        (lease.nodes.empty() || names_node(lease.nodes, node.name)))
      nodes.push_back(node);
  }
  return nodes;
}

std::vector<BenchRun::Node> BenchRun::nodes_to_use() const {
  std::vector<Node> nodes = list_nodes();
  const auto has_idle = [&](bool here) {
    return std::ranges::any_of(nodes, [&](const Node& node) {
      return node.is_this_machine == here && node.idle_cores > 0;
    });
  };
  if (transport_ != "shm") {
    if (has_idle(false)) std::erase_if(nodes, std::mem_fn(&Node::is_this_machine));
    return nodes;
  }
  // With no node at all, the manager has the better explanation; or it starts a pilot.
  if (nodes.empty()) return nodes;
  const bool is_better_elsewhere = !has_idle(true) && has_idle(false);
  std::erase_if(nodes, std::not_fn(&Node::is_this_machine));
  if (nodes.empty() || (is_better_elsewhere && !chosen_nodes_.contains(transport_)))
    fail(ErrorCode::no_transport,
         "shared memory needs a node that is this machine, with an idle core. Run it on one");
  return nodes;
}

LeaseOptions BenchRun::many_workers(Code code, int workers) const {
  LeaseOptions lease = options_.lease;
  lease.code = path_of(code);
  lease.transport = transport_;
  lease.workers = workers;
  const std::vector<Node> nodes = nodes_to_use();
  if (nodes.empty()) return lease;
  // Either way it is those of this machine that are named, as the others may be thousands.
  if (transport_ == "shm") {
    lease.nodes.clear();
    for (const Node& node : nodes) lease.nodes.push_back(node.name);
  } else if (std::ranges::none_of(nodes, &Node::is_this_machine)) {
    for (const auto& [node, is_here] : is_this_machine_) {
      if (is_here) lease.exclude.push_back(node);
    }
  }
  return lease;
}

std::string BenchRun::choose_node() {
  const Lease lease = client_->lease(many_workers(Code::baselines, 1));
  std::string node = lease.workers().at(0).node;
  const Buffer facts = lease.function("describe")(report_.client["host"]);
  for (const std::string& line : split(trim(facts.text()), '\n')) {
    const std::size_t equals = line.find('=');
    report_.nodes[node][line.substr(0, equals)] = line.substr(equals + 1);
  }
  return node;
}

LeaseOptions BenchRun::one_worker(Code code, Polling polling) {
  if (!chosen_nodes_.contains(transport_)) chosen_nodes_.emplace(transport_, choose_node());
  LeaseOptions lease = options_.lease;
  lease.code = path_of(code);
  lease.transport = transport_;
  lease.polling = polling;
  lease.nodes = {chosen_nodes_.at(transport_)};
  return lease;
}

int BenchRun::idle_cores() const {
  int cores = 0;
  for (const Node& node : nodes_to_use()) cores += node.idle_cores;
  return std::clamp(cores, 1, options_.most_workers);
}

void Placements::note(const Lease& lease) {
  for (const WorkerInfo& worker : lease.workers()) {
    transports.insert(worker.transport);
    nodes.insert(worker.node);
  }
}

Place BenchRun::place_of(const Lease& lease) const {
  Placements where;
  where.note(lease);
  return place_of(where);
}

Place BenchRun::place_of(const Placements& where) const {
  const auto& [transports, nodes] = where;
  bool is_here = true;
  for (const std::string& node : nodes) {
    if (!is_this_machine_.contains(node)) (void)list_nodes();
    is_here = is_here && is_this_machine_[node];
  }
  return {
      join({transports.begin(), transports.end()}, "+"),
      nodes.size() > 3 ? counted(nodes.size(), "node") : join({nodes.begin(), nodes.end()}, ","),
      is_here};
}

std::vector<std::size_t> BenchRun::sizes(std::size_t least) const {
  std::vector<std::size_t> sizes{1,          8,    64,       512,       4 * kKiB,  32 * kKiB,
                                 256 * kKiB, kMiB, 4 * kMiB, 16 * kMiB, 64 * kMiB, 256 * kMiB};
  std::erase_if(sizes, [&](std::size_t size) { return size < least || size >= options_.largest; });
  sizes.push_back(options_.largest);
  return sizes;
}

Result& BenchRun::add(Result result) {
  result.sum_up();
  show_progress(fmt::format("{} {}: {}", chapter_->name, transport_,
                            counted(chapter_->results.size() + 1, "case")));
  return chapter_->results.emplace_back(std::move(result));
}

void BenchRun::attempt(const std::string& what, const std::function<void()>& part) {
  try {
    part();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::no_transport) throw;
    constexpr std::array kWants{ErrorCode::system, ErrorCode::no_capacity, ErrorCode::never_fits,
                                ErrorCode::limit_exceeded, ErrorCode::out_of_memory};
    const bool is_a_want = std::ranges::count(kWants, error.code()) > 0;
    (is_a_want ? report_.skipped : report_.failed)[what] = error.what();
  }
}

std::string run_fallow(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), sibling_program("fallow"));
  return output_of({std::move(arguments)}, 5min);
}

Charge charge_for(const std::string& lease, std::size_t calls) {
  for (const Time deadline = Clock::now() + 30s; Clock::now() < deadline;
       std::this_thread::sleep_for(100ms)) {
    for (const auto& row :
         nlohmann::json::parse(run_fallow({"usage", "--json", "--by-lease", "--since", "1h"}))) {
      if (row.at("lease") == lease && row.at("calls") >= calls)
        return {row.at("core_seconds"), row.at("function_seconds"), row.at("polling_seconds")};
    }
  }
  fail(ErrorCode::timed_out, "`fallow usage` does not show the calls of lease {}", lease);
}

}  // namespace fallow::bench
