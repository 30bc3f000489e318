#include "executor/launcher/nursery.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "common/base/fail.hpp"
#include "common/wire/codec.hpp"
#include "executor/launcher/messages.hpp"

namespace fallow::executor {
namespace {

Fd watch_children() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // If it were ignored, the kernel would reap for us and drop the status.
  (void)std::signal(SIGCHLD, SIG_DFL);
  return Fd(check_system(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "watch children"));
}

class Nursery {
 public:
  Nursery(PacketSocket executor, Command worker)
      : executor_(std::move(executor)), worker_(std::move(worker)) {}

  void run() {
    while (!executor_.closed()) {
      std::array fds{pollfd{executor_.fd(), POLLIN, 0}, pollfd{deaths_.get(), POLLIN, 0}};
      poll_until(fds, Clock::now() + kForever);
      if (fds[1].revents != 0) reap();
      if (auto packet = executor_.try_receive()) {
        std::visit([&](const auto& order) { obey(order, packet->fds); },
                   wire::decode<launch::Order>(packet->data));
      }
    }
  }

  void kill_all() {
    for (const auto& [pid, id] : ids_) kill(-pid, SIGKILL);
    ids_.clear();
    for (const Time deadline = Clock::now() + 5s; reap() && Clock::now() < deadline;) {
      wait_readable(deaths_.get(), Clock::now() + 100ms);
    }
  }

 private:
  void tell(const launch::Event& event) { executor_.send(wire::encode(event)); }

  void obey(const launch::Start& order, const std::vector<Fd>& fds) {
    worker_.fds = {nothing_.get(), fds.at(1).get(), fds.at(1).get(), fds.at(0).get()};
    try {
      const pid_t pid = spawn(worker_);
      ids_[pid] = order.id;
      tell(launch::Started{order.id, pid});
    } catch (const Error& error) {
      tell(launch::Ended{order.id, fmt::format("did not start ({})", error.what())});
    }
  }

  void obey(const launch::Kill& order, const std::vector<Fd>& /*fds*/) {
    for (const auto& [pid, id] : ids_) {
      if (id == order.id) kill(-pid, SIGKILL);
    }
  }

  /// Returns whether any child is left.
  bool reap() {
    for (signalfd_siginfo ignored{}; read(deaths_.get(), &ignored, sizeof ignored) > 0;) {
    }
    for (;;) {
      siginfo_t death{};
      if (waitid(P_ALL, 0, &death, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
      if (death.si_pid == 0) break;
      const auto worker = ids_.extract(death.si_pid);
      // Until the worker is reaped, nobody else can have its number for a group.
      if (worker) kill(-death.si_pid, SIGKILL);
      int status = 0;
      waitpid(death.si_pid, &status, 0);
      if (!worker) continue;
      tell(launch::Ended{worker.mapped(), describe_exit(status),
                         WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL});
    }
    // What a dead worker left outside its group is ours now. Each death brings us the next level.
    for (const pid_t child : children_of(getpid())) {
      if (!ids_.contains(child)) kill(child, SIGKILL);
    }
    return true;
  }

  PacketSocket executor_;
  Command worker_;
  Fd nothing_{open("/dev/null", O_RDONLY | O_CLOEXEC)};
  Fd deaths_ = watch_children();
  std::map<pid_t, std::uint64_t> ids_;
};

}  // namespace

void run_nursery(PacketSocket executor, const Command& worker) {
  // A signal to the executor's group or name must leave somebody to clean up.
  setsid();
  prctl(PR_SET_NAME, "fallow-launcher");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  int status = 0;
  try {
    Nursery nursery(std::move(executor), worker);
    try {
      nursery.run();
    } catch (...) {
      nursery.kill_all();
      throw;
    }
    nursery.kill_all();
  } catch (const std::exception& error) {
    notice(fmt::format("the launcher failed: {}", error.what()));
    status = 1;
  }
  _exit(status);
}

}  // namespace fallow::executor
