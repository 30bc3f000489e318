// What modules.sh runs, in the folder that has its modules and their native builds: modules
// calls|mpi.
#include "benchmarks/kernels.hpp"
#include "benchmarks/peers/lines.hpp"
#include "client/tools/cli/coprocess.hpp"
#include "common/base/mapping.hpp"
#include "common/base/text.hpp"
#include "common/cli/table.hpp"

namespace fallow::bench {
namespace {

void measure_kernels(const Client& client) {
  const auto lease = [&](const std::string& code) {
    return client.lease({.code = code, .polling = Polling::warm});
  };
  const Lease module = lease("kernels.wasm");
  const Lease portable = lease("portable.so");
  const Lease specialised = lease("specialised.so");
  Table table({"KERNEL", ">WASM", ">PORTABLE", ">WASM/PORTABLE", ">WASM/SPECIALISED"});
  std::array products{1.0, 1.0};
  for (const Kernel& kernel : kKernels) {
    const auto beside = [&](const Lease& native) {
      return compare(kLength, kernel.timer(module, native), kernel.timer(native, native));
    };
    const std::array results{beside(portable), beside(specialised)};
    for (std::size_t i = 0; i < results.size(); ++i) products[i] *= results[i].ratio;
    table.add({kernel.name, time_text(results[0].nanoseconds),
               time_text(results[0].baseline_nanoseconds), ratio_text(results[0]),
               ratio_text(results[1])});
  }
  const auto mean = [](double product) {
    return fmt::format("{:.2f}", std::pow(product, 1.0 / kKernels.size()));
  };
  table.add({"geometric mean", "", "", mean(products[0]), mean(products[1])});
  fmt::print("{}\n", table.text());
}

void measure_calls(const Client& client) {
  Table table({"CASE", ">WASM", ">NATIVE", ">RATIO"});
  const auto add = [&](const char* name, const auto& timer_for) {
    const Comparison result = compare(kLength, timer_for("plain.wasm"), timer_for("plain.so"));
    table.add({name, time_text(result.nanoseconds), time_text(result.baseline_nanoseconds),
               ratio_text(result)});
  };
  std::vector<Lease> leases;
  const auto hot_lease = [&](const char* code) -> Lease& {
    return leases.emplace_back(client.lease({.code = code, .hot_for = 500us}));
  };
  add("hot, 8 bytes", [&](const char* code) { return hot_timer(hot_lease(code)); });
  add("hot, copying 1 MiB", [&](const char* code) {
    const Lease& lease = hot_lease(code);
    return
        [copy = lease.function("copy"), both = std::make_shared<Buffer>(lease.buffer(2 * kMiB))] {
          std::this_thread::sleep_for(2ms);
          return time_run({.samples = 20}, [&](std::size_t /*one*/) {
            copy(ByteSpan(*both).first(kMiB), ByteSpan(*both).last(kMiB));
          });
        };
  });
  leases.clear();
  add("cold, once compiled", [&](const char* code) {
    return [&client, code] {
      std::this_thread::sleep_for(50ms);  // Until the spare worker has been replaced.
      std::optional<Lease> lease;
      return time_once(
          [&] { lease.emplace(client.lease({.code = code})).function("nothing")(""); });
    };
  });
  fmt::print("{}\n", table.text());
}

/// Both jobs run all along, on the same two cores, and sleep when it is not their turn.
void measure_mpi(const std::vector<std::string>& mpirun) {
  const auto job = [&](const std::vector<std::string>& program) {
    Command command{mpirun};
    append(command.arguments, program);
    return Coprocess(command);
  };
  Coprocess module = job({"fallow-wasm", "pair.wasm"});
  Coprocess native = job({"./pair"});
  Table table({"MPI", ">BYTES", ">WASM", ">NATIVE", ">RATIO"});
  for (const std::string kind : {"ping-pong", "allreduce"}) {
    for (const Bytes size : {Bytes{8}, kKiB, 8 * kKiB, 64 * kKiB, kMiB, 16 * kMiB}) {
      const auto timer = [&](Coprocess& ranks) {
        return [&] {
          ranks.say(fmt::format("{} {}\n", kind, size), 60s);
          return numbers_in(ranks.hear("took ", Clock::now() + 120s).value_or("nothing")).front();
        };
      };
      timer(module)();  // It may still be compiling.
      const Comparison result = compare(kLength / 2, timer(module), timer(native));
      table.add({kind, format_bytes(size), time_text(result.nanoseconds),
                 time_text(result.baseline_nanoseconds), ratio_text(result)});
    }
  }
  fmt::print("{}\n", table.text());
}

}  // namespace
}  // namespace fallow::bench

int main(int argc, char** argv) {
  using namespace fallow;
  try {
    if (argc > 2 && argv[1] == std::string_view("mpi")) {
      bench::measure_mpi({argv + 2, argv + argc});
    } else {
      const Client client;
      bench::measure_kernels(client);
      bench::measure_calls(client);
    }
    return 0;
  } catch (const std::exception& failure) {
    notice(failure.what());
    return 1;
  }
}
