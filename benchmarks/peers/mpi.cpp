#include "benchmarks/peers/mpi.hpp"

#include <fcntl.h>

#include <thread>

#include "benchmarks/peers/lines.hpp"
#include "common/base/text.hpp"
#include "common/net/address.hpp"

namespace fallow::bench {
namespace {

struct Wire {
  std::string name;
  std::string options;
};

Wire wire_like(const Place& place, const WorkerInfo& worker) {
  if (place.transport == "shm")
    return {"MPI over shared memory", "--mca pml ob1 --mca btl self,vader"};
  if (place.transport.ends_with("tcp") || place.transport == "fabric:net")
    return {"MPI over TCP", "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include " +
                                IpAddress::parse(worker.address, 1).value().source().interface()};
  // Which of its components reach an RDMA device differs from site to site.
  if (!place.is_this_machine) return {"MPI over the wire that it picks", ""};
  if (!place.transport.ends_with("verbs"))
    fail(ErrorCode::system, "on one machine, Open MPI would use shared memory instead");
  // UCX aborts on Soft-RoCE, whose queues are also too small for libfabric's default universe.
  return {"MPI over libfabric's verbs",
          "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm --mca btl self "
          "--mca osc pt2pt -x FI_UNIVERSE_SIZE=16"};
}

}  // namespace

Mpi::Mpi(BenchRun& bench_run, const Place& place, const WorkerInfo& worker,
         const std::array<Placement, 2>& placements)
    : command_{words_in(bench_run.options().mpirun)} {
  const Wire wire = wire_like(place, worker);
  name_ = wire.name;
  std::vector<std::string>& words = command_.arguments;
  if (words.empty() || find_program(words.front()).empty())
    fail(ErrorCode::system, "there is no {} in PATH. Load an MPI module, or see --mpirun",
         quote(bench_run.options().mpirun));
  const auto add = [&](const std::string& text) {
    std::ranges::copy(words_in(text), std::back_inserter(words));
  };
  add("--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 0 -np 2");
  add(place.is_this_machine ? "--mca oob_tcp_if_include lo --host" : "--host");
  words.push_back(place.is_this_machine ? "localhost:2"
                                        : placements[0].node + "," + placements[1].node);
  add(wire.options);
  words.push_back(sibling_program("fallow-bench-mpi"));
  add(fmt::format("{} {}", placements[0].cpu, placements[1].cpu));
  command_.fds = {-1, -1, complaints_.get()};
  ranks_.emplace(command_);
  bench_run.record_version("mpi", printable(hear("ready ")));
}

Run Mpi::run(const Drill& drill) {
  std::this_thread::sleep_for(2 * kWorkersHotFor);
  ranks_->say(fmt::format("{} {} {} {}\n", static_cast<int>(drill.kind), drill.bytes, drill.samples,
                          drill.group),
              60s);
  return numbers_in(hear("run"));
}

std::string Mpi::hear(const char* mark) {
  if (auto line = ranks_->hear(mark, Clock::now() + 60s)) return *line;
  const Fd again(open(path_of(complaints_.get()).c_str(), O_RDONLY | O_CLOEXEC));
  fail(ErrorCode::system, "`{}` gave no answer: {}", join(command_.arguments, " "),
       trim(read_all(again.get(), kGiB, "it").substr(0, 600)));
}

}  // namespace fallow::bench
