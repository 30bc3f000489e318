#include "client/tools/cli/lease_options.hpp"

#include "common/base/text.hpp"
#include "common/transport/registry.hpp"
#include "common/wire/limits.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::cli {
namespace {

Abi parse_abi(const std::string& text) {
  if (lower(text) == "fallow") return Abi::fallow;
  if (lower(text) == "rfaas") return Abi::rfaas;
  fail(ErrorCode::invalid_argument, "there is no ABI {}. Choose from: fallow, rfaas", quote(text));
}

}  // namespace

void add_code_and_function(const CommandLine& line, LeaseOptions& lease, std::string& function,
                           bool is_optional) {
  line.option("CODE", "", lease.code,
              "A shared library, a Wasm module, or an image: oci:PATH or docker://NAME");
  line.option(is_optional ? "[FUNCTION]" : "FUNCTION", "", function, "A function in it");
  line.option("--abi", "NAME", into(lease.abi, parse_abi), "fallow (default) or rfaas");
}

void add_call_options(const CommandLine& line, CallOptions& call) {
  line.option("--timeout", "T", into(call.timeout, parse_duration),
              "How long a call may take, such as 30s");
  line.number("--retries", call.retries, 0, 1'000'000,
              "How often to run it again if it loses its worker (default: 0)");
  line.flag("--repeatable", call.repeatable,
            "It is safe to run again, if the site takes its cores back");
}

void add_lease_options(const CommandLine& line, LeaseOptions& lease) {
  line.option("--wait", "T", into(lease.wait, parse_duration),
              "How long to wait for an idle core (default: 60s)");
  line.option("--longest-pause", "T", into(lease.longest_pause, parse_duration),
              "End a worker once a job has kept it paused this long (default: no limit)");
  line.option("--memory", "SIZE", into(lease.memory, parse_bytes),
              "The worker's memory, such as 2G (default: its cores' share)");
  line.number("--cores", lease.cores_per_worker, 1, limits::kCoresPerNode,
              "The worker's cores (default: 1)");
  line.option("--transport", "NAME", into(lease.transport, transport::check_choice),
              "auto (default), shm, verbs, tcp, fabric or fabric:PROVIDER");
  line.option("-A,--account", "NAME", lease.account,
              "The Slurm account to charge (default: yours)");
  line.option("-p,--partition", "NAME", lease.partition,
              "The Slurm partition whose nodes to use (default: any that you may)");
  line.repeated(
      "-w,--nodelist", "NODES", [&lease](const std::string& text) { lease.nodes.push_back(text); },
      "Use only these nodes, as in a,b or n[01-16]");
  line.repeated(
      "-x,--exclude", "NODES", [&lease](const std::string& text) { lease.exclude.push_back(text); },
      "Never use these nodes");
  line.flag("--spread", lease.spread, "Put the workers on as many nodes as there are with room");
  line.option(
      "--sandbox", "NAME", into(lease.sandbox, wire::check_sandbox),
      "process, bubblewrap, oci or apptainer (default: the site's; for images, bubblewrap)");
  line.repeated(
      "--mount", "PATH[:TARGET][:ro]",
      [&lease](const std::string& text) { lease.mounts.push_back(text); },
      "Show the node's PATH in the sandbox, or to the Wasm module");
  line.option("--container", "FILE.sif", lease.container,
              "Run the library in this Apptainer image");
  line.option("--variant", "CHOICE", lease.variant, "Pin an image's choice, as in simd=avx2");
  line.repeated(
      "--needs", "FEATURE", [&lease](const std::string& text) { lease.needs.push_back(text); },
      "Use only nodes that have it, as in avx512f");
  line.option("--wrapper", "COMMAND", lease.wrapper,
              "Run each worker under it, as in 'valgrind -q' or 'perf record -o perf.$$'");
  line.flag("--wait-for-debugger", lease.wait_for_debugger,
            "Have each worker wait for a debugger once it has loaded the code");
}

}  // namespace fallow::cli
