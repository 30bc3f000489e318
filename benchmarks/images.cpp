// What images.sh runs, in the folder that has its images and libraries: images warm|cold.
#include <sys/wait.h>

#include <fallow/client.hpp>
#include <thread>

#include "benchmarks/kernels.hpp"
#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/units.hpp"
#include "common/cli/table.hpp"

namespace fallow::bench {
namespace {

const std::vector<std::string> kSandboxes{"process", "bubblewrap", "oci", "apptainer"};

void measure_kernels(const Client& client) {
  Table table({"KIND", "KERNEL", ">IMAGE", ">NATIVE", ">IMAGE/NATIVE", ">PORTABLE/NATIVE"});
  for (const std::string kind : {"source", "ir"}) {
    const auto lease = [&](const std::string& code) {
      return client.lease({.code = code, .polling = Polling::warm});
    };
    const Lease image = lease("oci:" + kind);
    const Lease native = lease(kind + "-native.so");
    const Lease portable = lease(kind + "-portable.so");
    for (const Kernel& kernel : kKernels) {
      const auto timer = [&](const Lease& of) { return kernel.timer(of, native); };
      const Comparison result = compare(kLength, timer(image), timer(native));
      table.add({kind, kernel.name, time_text(result.nanoseconds),
                 time_text(result.baseline_nanoseconds), ratio_text(result),
                 ratio_text(compare(kLength / 2, timer(portable), timer(native)))});
    }
  }
  fmt::print("{}\n", table.text());
}

void in_sandbox(const std::string& sandbox, const std::function<void()>& measure) {
  try {
    measure();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::never_fits) throw;
    notice(fmt::format("{} is not measured: {}", sandbox, error.what()));
  }
}

void measure_hot_calls(const Client& client) {
  Table table({"HOT CALL IN", ">8 BYTES", ">BARE PROCESS", ">RATIO"});
  const Lease bare = client.lease({.code = "probe.so", .hot_for = 500us});
  for (const std::string& sandbox : kSandboxes) {
    in_sandbox(sandbox, [&] {
      const Lease lease = client.lease({.code = "oci:echo", .hot_for = 500us, .sandbox = sandbox});
      const Comparison result = compare(kLength, hot_timer(lease), hot_timer(bare));
      table.add({sandbox, time_text(result.nanoseconds), time_text(result.baseline_nanoseconds),
                 ratio_text(result)});
    });
  }
  fmt::print("{}\n", table.text());
}

void measure_cold_starts(const Client& client) {
  Table table({"COLD START OF", "IN", ">TO A RESULT", ">BARE BWRAP", ">RATIO"});
  const auto bare = [] {
    std::this_thread::sleep_for(50ms);
    return time_once([] {
      const Child child({{"bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "/bin/true"}});
      siginfo_t ended{};
      if (waitid(P_PID, static_cast<id_t>(child.pid()), &ended, WEXITED | WNOWAIT) != 0 ||
          ended.si_status != 0)
        fail(ErrorCode::system, "bwrap failed");
    });
  };
  const auto add = [&](const std::string& code, const std::string& sandbox) {
    const auto start = [&] {
      std::this_thread::sleep_for(50ms);  // Until the spare worker has been replaced.
      std::optional<Lease> lease;
      return time_once([&] {
        lease = client.lease({.code = code, .sandbox = sandbox});
        lease->function("matmul")("4");
      });
    };
    start();  // It fills the cache.
    const Comparison result = compare(kLength, start, bare);
    table.add({code, sandbox, time_text(result.nanoseconds), time_text(result.baseline_nanoseconds),
               ratio_text(result)});
  };
  add("ir-native.so", "process");
  for (const char* code : {"oci:binary", "oci:source"}) add(code, "bubblewrap");
  for (const std::string& sandbox : kSandboxes)
    in_sandbox(sandbox, [&] { add("oci:ir", sandbox); });
  fmt::print("{}", table.text());
}

}  // namespace
}  // namespace fallow::bench

int main(int argc, char** argv) {
  using namespace fallow;
  try {
    const Client client;
    if (argc == 2 && argv[1] == std::string_view("cold")) {
      bench::measure_cold_starts(client);
    } else {
      bench::measure_kernels(client);
      bench::measure_hot_calls(client);
    }
    return 0;
  } catch (const std::exception& failure) {
    notice(failure.what());
    return 1;
  }
}
