#include "executor/grant/worker_starter.hpp"

#include <sys/resource.h>

#include "common/base/digest.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"
#include "executor/grant/environment.hpp"
#include "executor/grant/sandbox_request.hpp"

namespace fallow::executor {
namespace {

void check_limits(const v1::HostRequest::Start& start, const Grant& grant) {
  std::size_t environment = 0;
  for (const std::string& entry : start.environment()) environment += entry.size() + 1;
  if (start.secret().size() != wire::kSecretBytes || !v1::Abi_IsValid(start.abi()) ||
      start.functions_size() > limits::kFunctions || start.init().size() > limits::kInit ||
      start.wrapper().size() > limits::kLine || start.limits_size() > RLIMIT_NLIMITS ||
      environment > limits::kEnvironment || !is_sha256(start.code_digest()) ||
      (start.abi() == v1::ABI_WASM && !start.has_image()) ||
      grant.is_memory() != (start.abi() == v1::ABI_STORE) ||
      (grant.is_memory() && (start.stored() == 0 || start.stored() >= grant.memory_per_worker))) {
    fail(ErrorCode::protocol, "the start order is malformed, or past a limit");
  }
}

Bytes headroom_of(const v1::HostRequest::Start& start, const Grant& grant) {
  const Bytes spare = grant.memory_per_worker - std::min(grant.memory_per_worker, start.stored());
  return spare - std::min(spare, limits::upkeep_of(start.stored()));
}

}  // namespace

WorkerStarter::WorkerStarter(const v1::HostRequest::Start& start, const Grant& grant,
                             std::uint32_t gid, const Settings& settings, Launcher& launcher,
                             WarmPool& warm_pool)
    : grant_(grant),
      settings_(settings),
      launcher_(launcher),
      warm_pool_(warm_pool),
      first_transport_(start.transport()) {
  check_limits(start, grant);
  const Environment& spare = launcher.config().environment;
  const Environment callers(start.environment().begin(), start.environment().end());
  config_.environment = grant.is_memory()
                            ? store_environment(callers, spare)
                            : worker_environment(callers, spare, grant.cores_per_worker());
  if (settings.access.is_site) hide_gpus(config_.environment);
  config_.user = {grant.user, gid, ""};
  config_.fresh_start = needs_fresh_start(config_.environment, spare);
  config_.directory = grant.is_memory() ? "/" : start.directory();
  config_.umask = start.umask() & 0777U;
  for (const auto& [resource, soft] : start.limits()) config_.limits.push_back({resource, soft});
  // It counts what is only reserved, of which a sanitizer's build has terabytes. So a user's own
  // cluster has it only on request.
  if (start.names_memory() || settings.access.is_site) config_.data_limit = grant.memory_per_worker;
  load_ = {.code_path = start.code_path(),
           .abi = static_cast<wire::Abi>(start.abi()),
           .functions = {start.functions().begin(), start.functions().end()},
           .init = start.init(),
           .hot_for = from_nanoseconds(start.hot_for_ns()),
           .secret = start.secret(),
           .is_shared = start.is_shared(),
           .stored = start.stored(),
           .headroom = headroom_of(start, grant),
           .has_stdout = start.takes_stdout(),
           .most_calls = start.calls_per_worker()};
  if (grant.is_memory()) return;
  load_.memory = grant.memory_per_worker;
  load_.wrapper = start.wrapper();
  load_.waits_for_debugger = start.waits_for_debugger();
  plan_private_folders(start);
  plan_sandbox(start);
}

void WorkerStarter::plan_private_folders(const v1::HostRequest::Start& start) {
  const LauncherConfig& node = launcher_.config();
  if (!node.scratch.exist() || !settings_.has_private_tmp) return;
  private_folder_ = launcher_.hold_private_folder(grant_.user, grant_.lease);
  std::vector<std::string> named{start.directory(), start.code_path(), start.sandbox().container(),
                                 node.program, node.scratch.base()};
  for (const auto& mount : start.sandbox().mounts()) named.push_back(mount.source());
  for (const std::string& entry : start.environment()) {
    for (const std::string& part : split(entry.substr(entry.find('=') + 1), ':')) {
      if (part.starts_with("/tmp/") || part.starts_with("/var/tmp/") ||
          part.starts_with("/dev/shm/"))
        named.push_back(part);
    }
  }
  config_.user.private_folders = {*private_folder_, grant_.workers * grant_.memory_per_worker,
                                  std::move(named), start.directory()};
}

void WorkerStarter::plan_sandbox(const v1::HostRequest::Start& start) {
  enter_ = sandbox_request(start, settings_, grant_.cores_per_worker());
  if (!enter_) return;
  const ScratchFolders& scratch = launcher_.config().scratch;
  enter_->cache = scratch.exist() ? scratch.cache_for(grant_.user) : settings_.images.cache;
  enter_->directory = config_.directory;
  config_.fresh_start = false;
  load_.folders = enter_->mounts;
  for (wire::Mount& folder : load_.folders) {
    if (enter_->sandbox != "process") folder.source = folder.target;
  }
}

std::vector<int> WorkerStarter::cpus_of(unsigned worker) const {
  const auto own = grant_.cores_of(worker);
  std::set<unsigned> cores(own.begin(), own.end());
  for (unsigned core = 0; grant_.is_memory() && core < settings_.lent.cores.size(); ++core)
    cores.insert(core);
  return settings_.lent.cpus_of(cores);
}

std::string WorkerStarter::address_of(unsigned worker) const {
  const auto cores = grant_.cores_of(worker);
  if (cores.empty()) return settings_.worker_address(0, 0);
  return settings_.worker_address(cores.front(), cores.front() / cores.size());
}

std::optional<PacketSocket> WorkerStarter::enter(WorkerProcess& process, unsigned worker) {
  if (!enter_) return {};
  // Until it is inside, it runs the node's programs and none of the user's.
  wire::ProcessConfig outside{.cpus = cpus_of(worker),
                              .environment = launcher_.config().environment,
                              .directory = "/",
                              .user = config_.user,
                              .data_limit = config_.data_limit,
                              .cache = enter_->cache};
  // A program's stack is laid out as it starts, and inside a sandbox the worker cannot start again.
  std::ranges::copy_if(config_.limits, std::back_inserter(outside.limits),
                       [](const wire::Limit& limit) { return limit.resource == RLIMIT_STACK; });
  set_variable(outside.environment,
               "PATH=" + value_of(settings_.images.capabilities.build_environment, "PATH"));
  return process.enter(outside, grant_.memory_per_worker, *enter_);
}

void WorkerStarter::load(WorkerProcess& process, unsigned worker, int code) {
  config_.cpus = cpus_of(worker);
  process.load(config_, grant_.memory_per_worker, load_, code);
}

void WorkerStarter::on_prepared() {
  const bool leaves_bundles =
      enter_ && (enter_->sandbox == "oci" || enter_->sandbox == "apptainer");
  if (std::exchange(has_filled_cache_, false) || leaves_bundles) launcher_.trim_cache_soon();
}

void WorkerStarter::check_transport(const std::string& transport) const {
  if (std::ranges::count(settings_.transports, transport) == 0) {
    fail(ErrorCode::no_transport, "{} does not allow the transport {}", settings_.name,
         quote(transport));
  }
}

wire::Listen WorkerStarter::listen_order(unsigned worker, const std::string& transport,
                                         ClientId client) const {
  check_transport(transport);
  return {transport, address_of(worker), settings_.ports, client, settings_.rdma};
}

v1::HostEvent::Listening WorkerStarter::describe(const WorkerProcess& process, unsigned worker,
                                                 const wire::Listening& report) const {
  v1::HostEvent::Listening offer;
  offer.set_worker(worker);
  const bool is_nested = enter_ || !load_.wrapper.empty();
  offer.set_pid(static_cast<std::uint32_t>(is_nested ? report.pid : process.pid()));
  offer.set_sandbox(enter_ ? enter_->sandbox : "process");
  for (const int cpu : cpus_of(worker)) offer.add_cpus(static_cast<std::uint32_t>(cpu));
  offer.set_transport(printable(report.transport));
  offer.set_address(address_of(worker));
  offer.set_lacks_directory(report.lacks_directory);
  offer.set_endpoint(report.endpoint);
  offer.set_problem(printable(report.problem));
  return offer;
}

}  // namespace fallow::executor
