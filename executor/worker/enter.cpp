#include "executor/worker/enter.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/text.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/control.hpp"
#include "executor/cache/sandbox_paths.hpp"
#include "executor/sandbox/container.hpp"
#include "executor/worker/sandboxed_launch.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

void run_specializer(const wire::Enter& order, int executor) {
  const Fd input = make_memfd("fallow-order", wire::encode(order));
  lseek(input.get(), 0, SEEK_SET);
  Child child({.arguments = {sibling_program("fallow-specialize")},
               .fds = {input.get(), -1, -1, wire::kControlFd, executor}});
  const int status = child.wait(Clock::now() + kForever).value();
  if (shell_status(status) == 1) _exit(1);  // It has said why.
  if (status != 0)
    fail(ErrorCode::bad_code, "preparing the image {}. It may need more memory than the lease has",
         describe_exit(status));
}

std::vector<Fd> hold_entries(const ImageCache& cache, const wire::Enter& order, int executor) {
  // A full cache may drop an entry before we hold it.
  for (int attempt = 0; attempt < 4; ++attempt) {
    if (attempt > 0) run_specializer(order, executor);
    std::vector<Fd> held;
    for (const std::string& key : {order.kit, order.base.key, order.own.key, order.build.key}) {
      if (!key.empty()) held.push_back(cache.hold(key));
    }
    if (std::ranges::all_of(held, [](const Fd& entry) { return entry.get() >= 0; })) return held;
  }
  fail(ErrorCode::system,
       "the node's image cache is too small to keep the image. Raise images.cache_size");
}

void add_hardware(Container& container, bool has_gpus) {
  // Not all of /sys: that has the cgroups, and each mount below it takes a while.
  container.mounts.push_back({"/sys/devices", "/sys/devices"});
  if (fs::exists("/dev/infiniband")) container.devices.emplace_back("/dev/infiniband");
  if (!container.devices.empty() && fs::exists(kVerbsConfig))
    container.mounts.push_back({kVerbsConfig, kVerbsConfig});
  for (const auto& entry : fs::directory_iterator("/dev")) {
    const std::string name = entry.path().filename();
    const bool is_gpu = name.starts_with("nvidia") || name == "kfd" || name == "dri";
    if (is_gpu ? has_gpus : name.starts_with("cxi")) container.devices.push_back(entry.path());
  }
  if (container.devices.empty()) return;
  for (const char* folder : {"/sys/class", "/sys/bus", "/sys/module"})
    container.mounts.push_back({folder, folder});
}

/// The folders of a sandbox; or for a plain process, the node's own that they would show.
SandboxedLaunch lay_out(Container& container, const ImageCache& cache, const wire::Enter& order) {
  const auto place = [&](const fs::path& source, const char* target) {
    container.mounts.push_back({source, target});
    return order.sandbox == "process" ? source.string() : target;
  };
  SandboxedLaunch inside{
      .kit = place(cache.files_of(order.kit), kKitFolder), .uid = geteuid(), .gid = getegid()};
  if (order.sandbox == "oci") inside.parent = getpid();
  if (order.has_image()) inside.image = place(image_folder(cache, order), kImageFolder);
  if (!order.variant.empty()) inside.code = inside.image + "/variants/" + order.variant;
  if (!order.build.key.empty()) inside.code = place(cache.files_of(order.build.key), kBuildFolder);
  return inside;
}

void check_seen(const std::string& path, const char* what) {
  if (access(path.c_str(), F_OK) == 0) return;
  fail(ErrorCode::bad_code,
       "the {} {} cannot be had on the node: {}. It must be on a file system that the node has",
       what, quote(path), errno_text());
}

/// Leaves them open in the next program, from after the control descriptor to the one returned.
int pass_on(std::vector<Fd>& held) {
  const int last = wire::kControlFd + static_cast<int>(held.size());
  for (Fd& fd : held)
    fd = Fd(check_system(fcntl(fd.get(), F_DUPFD_CLOEXEC, last + 1), "keep a descriptor"));
  int number = wire::kControlFd;
  for (const Fd& fd : held) dup2(fd.get(), ++number);
  return last;
}

}  // namespace

void enter_sandbox(const wire::Enter& order, Fd executor) {
  for (const wire::Mount& mount : order.mounts) check_seen(mount.source, "mount");
  if (!order.container.empty()) check_seen(order.container, "container");
  const ImageCache cache(order.cache);
  std::vector<Fd> held = hold_entries(cache, order, executor.get());
  executor.reset();

  Container container{.image = order.container,
                      .scratch = environment_variable("TMPDIR").value_or(""),
                      .environment = order.environment};
  const SandboxedLaunch inside = lay_out(container, cache, order);
  container.arguments = inside.first_command(cache.files_of(order.kit),
                                             value_of(order.environment, "LD_LIBRARY_PATH"));
  const bool is_plain = order.sandbox == "process";
  set_variable(container.environment,
               "TMPDIR=" + (is_plain && !container.scratch.empty() ? container.scratch : "/tmp"));
  if (order.has_image()) set_variable(container.environment, "FALLOW_IMAGE=" + inside.image);
  add_hardware(container, order.has_gpus);
  std::ranges::copy(order.mounts, std::back_inserter(container.mounts));
  if (!order.base.key.empty()) container.stand_on(cache.files_of(order.base.key));
  if (!order.has_image() && order.container.empty()) container.stand_on_node();
  container.seal(order.directory);

  fs::path bundle;
  if (order.sandbox == "oci" || order.sandbox == "apptainer")
    std::tie(bundle, held.emplace_back()) = cache.make_temporary();
  // Apptainer finds its files by its own path, which is cut short once the namespace has gone.
  if (order.sandbox == "apptainer")
    held.emplace_back(check_system(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC), "hold mounts"));
  const int last_fd = pass_on(held);
  Command command{container.arguments, container.environment};
  if (order.sandbox == "bubblewrap") command = in_bubblewrap(container, order.program, true);
  if (order.sandbox == "oci") _exit(run_in_oci_runtime(container, order.program, bundle, last_fd));
  if (order.sandbox == "apptainer") command = in_apptainer(container, order.program, bundle);
  execve(command.arguments.front().c_str(), c_array(command.arguments).data(),
         c_array(command.environment).data());
  fail_errno("run " + quote(command.arguments.front()));
}

}  // namespace fallow::executor
