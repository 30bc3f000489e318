#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/log.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/cli/daemon.hpp"
#include "common/http/server.hpp"
#include "common/rpc/key.hpp"
#include "common/rpc/target.hpp"
#include "common/wire/limits.hpp"
#include "executor/grant/environment.hpp"
#include "executor/service/service.hpp"

namespace fallow::executor {
namespace {

/// One that `fallow up` has started has no key file.
std::optional<std::string> find_key(const Settings& settings, bool is_tethered) {
  const auto text = environment_variable(rpc::kKeyVariable);
  if (!text || (settings.slurm != SlurmMode::job && !is_tethered))
    return rpc::read_key(settings.access.key_file);
  return rpc::parse_key(*text, std::string("$") + rpc::kKeyVariable);
}

/// A manager that starts at the same moment has yet to make it.
std::string await_key(const std::string& path) {
  for (const Time deadline = Clock::now() + 3s; Clock::now() < deadline;
       std::this_thread::sleep_for(20ms)) {
    if (auto key = rpc::read_key(path)) return *key;
  }
  fail(ErrorCode::bad_config,
       "there is no key at {}. Make one with `fallow keys`, or copy the manager's", quote(path));
}

/// Runs `attempt`. If it fails, that is fatal where the config demands cgroups, and else is said.
void try_to_confine(const Settings& settings, const char* otherwise, const char* remedy,
                    const Task& attempt) {
  try {
    attempt();
  } catch (const Error& error) {
    if (settings.limits == "cgroups")
      fail(ErrorCode::bad_config, "limits = \"cgroups\", but {}. {}", error.what(), remedy);
    log::write(settings.access.is_site ? log::Level::warning : log::Level::info, {},
               fmt::format("{}, because {}. {}", otherwise, error.what(), remedy));
  }
}

/// In a child, which is the only way to tell.
void check_namespaces() {
  const pid_t child = check_system(fork(), "start a process");
  if (child == 0) _exit(unshare(CLONE_NEWNS | CLONE_NEWIPC) == 0 ? 0 : errno);
  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0) return;
  fail(ErrorCode::bad_config,
       "cannot make the namespaces for a lease's own /tmp: {}. Give the executor CAP_SYS_ADMIN, or "
       "set private_tmp = false",
       errno_text(shell_status(status)));
}

LauncherConfig make_launcher_config(const Settings& settings) {
  LauncherConfig launcher_config{sibling_program("fallow-worker")};
  launcher_config.is_in_a_job = settings.slurm == SlurmMode::job;
  launcher_config.is_beside_jobs = settings.slurm == SlurmMode::resident;
  if (launcher_config.is_beside_jobs && geteuid() == 0)
    launcher_config.worker_nice = settings.worker_nice;
  if (settings.access.is_site) {
    if (geteuid() != 0)
      fail(ErrorCode::bad_config,
           "with mode = \"site\" the executor must run as root, to become each user");
    launcher_config.scratch = ScratchFolders(settings.scratch + "/fallow-" + settings.name);
    if (settings.has_private_tmp) check_namespaces();
  } else {
    launcher_config.environment = spare_environment(current_environment());
  }
  launcher_config.trimmer = {
      sibling_program("fallow-specialize"), settings.access.is_site ? "trim-all" : "trim",
      settings.access.is_site ? launcher_config.scratch.base().string() : settings.images.cache,
      std::to_string(settings.images.cache_size)};
  if (settings.limits != "rlimits") {
    try_to_confine(settings, "workers are limited only by affinity and rlimits",
                   "Give the executor a cgroup of its own, as systemd's Delegate=yes does",
                   [&] { launcher_config.cgroups = Cgroups::make(); });
  }
  if (settings.access.is_site) {
    try_to_confine(settings, "GPUs are hidden from workers only by their environment",
                   "Give the executor a cgroup of its own, as systemd's Delegate=yes does, and let "
                   "it call bpf()",
                   [&] { launcher_config.cgroups.deny_gpus(); });
  }
  return launcher_config;
}

/// Returns where clients find it.
std::string listen(std::unique_ptr<rpc::Server>& server, Service& service, const Settings& settings,
                   rpc::Authenticator& authenticator, EventLoop& loop) {
  if (!settings.address) {
    // Nothing can cut a local client off, and one that is stopped in a debugger keeps its workers.
    std::string name = "unix-abstract:fallow-executor-" + random_hex(12);
    server = rpc::serve(service, {name, authenticator, loop, 0s, limits::kMessage});
    return name;
  }
  settings.ports.take_one([&](std::uint16_t port) {
    server = rpc::serve(service, {settings.address->with_port(port), authenticator, loop,
                                  settings.heartbeat_timeout, limits::kMessage});
  });
  return settings.address->with_port(server->port());
}

/// How long running calls have when we are told to stop. One that its owner has left has no calls
/// worth waiting for, and a job's time is Slurm's.
std::optional<Duration> stop_grace(const Settings& settings, bool is_tethered) {
  if (settings.slurm == SlurmMode::job) return settings.grace;
  return is_tethered ? std::nullopt : std::optional(std::max(settings.stop_grace, settings.grace));
}

/// An executor that is part of a job or of a command never starts again.
std::string unsent_file_of(const Settings& settings, const LauncherConfig& launcher_config,
                           bool is_tethered) {
  if (launcher_config.scratch.exist()) return launcher_config.scratch.base() / "unsent";
  if (is_tethered || settings.slurm == SlurmMode::job) return "";
  return fmt::format("{}/unsent-{}-{}", default_state_folder(), settings.name,
                     sha256(settings.manager).substr(0, 16));
}

void warn_if_unreachable(const Settings& settings) {
  if (rpc::is_local(settings.manager) || (settings.address && !settings.address->is_loopback()))
    return;
  log::warning(
      "only clients on this machine can use it: set network.address to an interface, such as "
      "\"ib0\"");
}

void run(Daemon& daemon) {
  const node::Topology machine = node::Topology::discover();
  Settings settings = Settings::read(daemon.config(), machine);
  settings.is_tethered_from_afar = daemon.has_lifeline() && !rpc::is_local(settings.manager);
  const auto known_key =
      find_key(settings, daemon.has_lifeline() && settings.access.key_file == default_key_file());
  if (!daemon.finish_config(settings.name)) {
    if (!known_key)
      fmt::print("It will need the cluster's key at {}\n", quote(settings.access.key_file));
    return;
  }
  const std::string key = known_key ? *known_key : await_key(settings.access.key_file);
  raise_file_limit();

  for (const auto& [sandbox, why] : settings.images.unusable)
    log::warning("the sandbox {} is not offered: {}", sandbox, why);
  const LauncherConfig launcher_config = make_launcher_config(settings);
  EventLoop loop;
  Launcher launcher(loop, launcher_config);
  settings.unsent_file = unsent_file_of(settings, launcher_config, daemon.has_lifeline());
  rpc::Authenticator authenticator(settings.access, key);
  rpc::Client manager(settings.manager, {.key = key, .file = settings.access.key_file},
                      settings.heartbeat_timeout);
  std::unique_ptr<http::Server> web;
  std::unique_ptr<rpc::Server> server;
  Service service(settings, loop, launcher);

  const std::string address = listen(server, service, settings, authenticator, loop);
  log::info("lending {}{} and {} at {}, limited by {}",
            settings.slurm == SlurmMode::resident ? "what Slurm leaves of " : "",
            counted(settings.lent.cores.size(), "core"), format_bytes(settings.lent.memory),
            address, launcher_config.cgroups.kind());
  warn_if_unreachable(settings);
  if (!settings.web.listen.empty()) {
    const auto metrics = [&, mailbox = loop.mailbox()] {
      return http::ask_loop(*mailbox, [&] { return service.metrics(daemon.is_config_stale()); });
    };
    web = std::make_unique<http::Server>(settings.web, key, http::Server::Routes{metrics});
    log::info("metrics: {}metrics", web->url());
  }
  service.register_with(manager, address, [&](const std::string& problem) {
    if (problem.empty()) daemon.announce_ready(address);
    daemon.set_status(problem.empty() ? "registered as " + settings.name : problem);
  });

  const auto reload = [&](Config& config) -> Task {
    return [&, fresh = Settings::read(config, machine)] {
      service.reconsider(settings.adopt(fresh));
      authenticator.update(settings.access);
      if (web) web->update(settings.web);
    };
  };
  daemon.run(loop, {Settings::live_keys(), reload}, [&] {
    const auto grace = stop_grace(settings, daemon.has_lifeline());
    service.stop(grace);
    const Subscription hurry = daemon.linger(loop, grace.value_or(0s) + 10s, [&] {
      if (grace) service.stop(settings.grace);
    });
    service.wind_down();
  });
}

}  // namespace
}  // namespace fallow::executor

int main(int argc, char** argv) {
  return fallow::Daemon::main(argc, argv, "fallow-executor",
                              "Lends this node's cores, and runs the workers of leases on them.",
                              fallow::executor::run);
}
