#include "executor/process/launcher_main.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <set>

#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/procfs.hpp"
#include "common/wire/codec.hpp"
#include "executor/process/launcher_messages.hpp"

namespace fallow::executor {
namespace {

Fd watch_children() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  sigaddset(&signals, launch::kEvictSignal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // If it were ignored, the kernel would reap for us and drop the status.
  (void)std::signal(SIGCHLD, SIG_DFL);
  return Fd(check_system(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "watch children"));
}

class LauncherProcess {
 public:
  LauncherProcess(PacketSocket executor, const LauncherConfig& config)
      : executor_(std::move(executor)), config_(config) {}

  void run() {
    if (config_.scratch.exist()) clean_up([this] { config_.scratch.wipe_earlier_runs(); });
    while (!executor_.closed()) {
      std::array fds{pollfd{executor_.fd(), POLLIN, 0}, pollfd{deaths_.get(), POLLIN, 0}};
      poll_until(fds, Clock::now() + kForever);
      if (fds[1].revents != 0) reap();
      trim_if_due();
      if (auto packet = executor_.try_receive()) {
        std::visit([&](const auto& order) { handle(order, packet->fds); },
                   wire::decode<launch::Order>(packet->data));
      }
    }
  }

  void kill_all() {
    for (const auto& [pid, id] : std::exchange(ids_, {})) kill_group(pid);
    if (config_.cgroups.exist()) Cgroups::kill_below(config_.cgroups.root());
    await_children();
    clean_up([this] {
      config_.cgroups.remove_all();
      config_.scratch.wipe_this_run();
    });
    await_children();
  }

 private:
  void tell(const launch::Event& event) { executor_.send(wire::encode(event)); }

  static void kill_group(pid_t pid) {
    kill(pid, SIGKILL);  // It may not lead a group yet.
    kill(-pid, SIGKILL);
  }

  void await_children() {
    for (const Time deadline = Clock::now() + 5s; reap() && Clock::now() < deadline;) {
      wait_readable(deaths_.get(), Clock::now() + 100ms);
    }
  }

  /// Runs `body` in a child, and returns the child's pid or -1.
  static pid_t in_child(const std::function<void()>& body) {
    const pid_t pid = fork();
    if (pid != 0) return pid;
    try {
      body();
    } catch (const std::exception& error) {
      notice(error.what());
      _exit(127);
    }
    _exit(0);
  }

  /// In a child, since a file system or a dying process may keep it waiting.
  void clean_up(const std::function<void()>& body) {
    if (!config_.cgroups.exist() && !config_.scratch.exist()) return;
    cleaners_.insert(in_child([&] {
      close_from(STDERR_FILENO + 1);
      body();
    }));
  }

  void wipe(const std::string& folder) {
    const pid_t pid = in_child([&] {
      close_from(STDERR_FILENO + 1);
      ScratchFolders::wipe(folder);
    });
    if (pid < 0) return tell(launch::Wiped{});
    cleaners_.insert(pid);
    wipers_.insert(pid);
  }

  void handle(const launch::Wipe& order, const std::vector<Fd>& /*fds*/) { wipe(order.folder); }

  void handle(const launch::MoveWipes& order, const std::vector<Fd>& /*fds*/) const {
    for (const pid_t wiper : wipers_) {
      std::vector<pid_t> family = descendants_of(wiper);
      family.push_back(wiper);
      const sched_param lowest{};
      for (const pid_t pid : family)
        order.cpus.empty() ? void(sched_setscheduler(pid, SCHED_IDLE, &lowest))
                           : move_process(pid, order.cpus);
    }
  }

  void become_worker(const launch::Start& order, int control, int output) const {
    setsid();
    int target = 0;
    for (const int source : {nothing_.get(), output, output, control}) dup2(source, target++);
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    for (int number = 1; number < NSIG; ++number) (void)std::signal(number, SIG_DFL);
    config_.cgroups.enter(order.id);
    if (!order.cpus.empty()) move_process(getpid(), order.cpus);
    execve(config_.program.c_str(), c_array({config_.program}).data(),
           c_array(config_.environment).data());
    fail_errno("run " + config_.program);
  }

  void handle(const launch::Start& order, const std::vector<Fd>& fds) {
    const pid_t pid = in_child([&] { become_worker(order, fds.at(0).get(), fds.at(1).get()); });
    if (pid < 0) return bury({order.id, fmt::format("did not start ({})", errno_text())});
    ids_[pid] = order.id;
    tell(launch::Started{order.id, pid});
  }

  void handle(const launch::Kill& order, const std::vector<Fd>& /*fds*/) {
    for (const auto& [pid, id] : ids_) {
      if (id == order.id) kill_group(pid);
    }
  }

  void handle(const launch::TrimCache& order, const std::vector<Fd>& /*fds*/) {
    is_disk_full_ = is_disk_full_ || order.is_disk_full;
    is_trim_due_ = true;
    trim_if_due();
  }

  /// One at a time, however slow a cache is.
  void trim_if_due() {
    if (cleaners_.contains(trimmer_) || !std::exchange(is_trim_due_, false)) return;
    std::vector<std::string> command = config_.trimmer;
    if (std::exchange(is_disk_full_, false)) command.back() = "0";
    trimmer_ = in_child([&] {
      close_from(STDERR_FILENO + 1);
      execve(config_.trimmer.front().c_str(), c_array(command).data(),
             c_array(config_.environment).data());
      fail_errno("run " + config_.trimmer.front());
    });
    if (trimmer_ > 0) cleaners_.insert(trimmer_);
  }

  void bury(launch::Ended ended) {
    ended.out_of_memory = config_.cgroups.ran_out_of_memory(ended.id);
    ended.was_evicted = evicted_.erase(ended.id) > 0;
    if (config_.is_beside_jobs) ended.shared_memory = config_.cgroups.shared_memory_of(ended.id);
    tell(ended);
    if (config_.cgroups.exist()) clean_up([&] { config_.cgroups.remove(ended.id); });
    if (config_.scratch.exist()) wipe(config_.scratch.path_for(ended.id));
  }

  void hear_signals() {
    for (signalfd_siginfo info{}; read(deaths_.get(), &info, sizeof info) > 0;) {
      if (info.ssi_signo != launch::kEvictSignal) continue;
      for (const auto& [pid, id] : ids_) evicted_.insert(id);
    }
  }

  /// Returns whether any child is left.
  bool reap() {
    hear_signals();
    for (;;) {
      siginfo_t death{};
      if (waitid(P_ALL, 0, &death, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
      if (death.si_pid == 0) break;
      hear_signals();  // A prolog warns before it kills.
      const auto worker = ids_.extract(death.si_pid);
      // Until the worker is reaped, nobody else can have its number for a group.
      if (worker) kill(-death.si_pid, SIGKILL);
      if (worker) kill_strays();  // Before its calls can start again elsewhere.
      int status = 0;
      waitpid(death.si_pid, &status, 0);
      cleaners_.erase(death.si_pid);
      if (wipers_.erase(death.si_pid) > 0) tell(launch::Wiped{});
      if (worker)
        bury({.id = worker.mapped(),
              .how = describe_exit(status),
              .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
              .exit_status = shell_status(status)});
    }
    kill_strays();
    return true;
  }

  /// What a dead worker left outside its group is ours now. Each death brings us the next level.
  void kill_strays() const {
    for (const pid_t child : children_of(getpid())) {
      if (!ids_.contains(child) && !cleaners_.contains(child)) kill_group(child);
    }
  }

  PacketSocket executor_;
  const LauncherConfig& config_;
  Fd nothing_{open("/dev/null", O_RDONLY | O_CLOEXEC)};
  Fd deaths_ = watch_children();
  std::map<pid_t, std::uint64_t> ids_;
  std::set<pid_t> cleaners_;
  std::set<pid_t> wipers_;  ///< Some of those.
  pid_t trimmer_ = 0;
  bool is_trim_due_ = false;
  bool is_disk_full_ = false;
  std::set<std::uint64_t> evicted_;
};

}  // namespace

void launcher_main(PacketSocket executor, const LauncherConfig& config) {
  // A signal to the executor's group or name must leave somebody to clean up.
  setsid();
  prctl(PR_SET_NAME, "fallow-launcher");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  int status = 0;
  try {
    LauncherProcess process(std::move(executor), config);
    try {
      process.run();
    } catch (...) {
      process.kill_all();
      throw;
    }
    process.kill_all();
  } catch (const std::exception& error) {
    notice(fmt::format("the launcher failed: {}", error.what()));
    status = 1;
  }
  _exit(status);
}

}  // namespace fallow::executor
