// See seccomp_unotify(2). Unlike ptrace, it lets a tool be debugged or checked for leaks. Unlike a
// preloaded library, it sees static programs. Unlike fanotify, it needs no privilege.
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>
#include <mutex>
#include <thread>

#include "client/tools/run/file_watch.hpp"
#include "client/tools/run/restart_tracer.hpp"
#include "client/tools/run/system_calls.hpp"
#include "common/base/fd.hpp"

namespace fallow::cli {
namespace {

// Linux 5.5's interface, which the headers that packages are built with lack.
struct Notification {
  std::uint64_t id = 0;
  pid_t thread = 0;
  std::uint32_t flags = 0;
  seccomp_data call{};
};
struct Response {
  std::uint64_t id = 0;
  std::int64_t value = 0;
  std::int32_t error = 0;
  std::uint32_t flags = 1;  ///< SECCOMP_USER_NOTIF_FLAG_CONTINUE
};
constexpr unsigned long kReceive = _IOWR('!', 0, Notification);
constexpr unsigned long kSend = _IOWR('!', 1, Response);
constexpr std::uint32_t kNotify = 0x7fc00000;
constexpr unsigned long kNewListener = 8;
/// Otherwise kernels before 5.16 slow the tool down, as a guard against speculation.
constexpr unsigned long kSpeculationAllowed = 4;

/// Returns 0, or errno's value.
int let_go(int listener, std::uint64_t id) {
  Response response{id};
  return ioctl(listener, kSend, &response) == 0 ? 0 : errno;
}

/// For the calling thread alone, and for good. Returns nothing if the kernel cannot let calls go.
Fd install_filter() {
  std::vector<sock_filter> filter = filter_for_watched_calls(kNotify);
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  Fd listener(static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, kNewListener | kSpeculationAllowed, &program)));
  return listener && let_go(listener.get(), 0) == ENOENT ? std::move(listener) : Fd();
}

class SeccompFileWatch final : public FileWatch {
 public:
  SeccompFileWatch() {
    if (!RestartTracer::is_allowed()) return;
    std::promise<Fd> promise;
    auto listener = promise.get_future();
    std::thread(&SeccompFileWatch::run_spawner, this, std::move(promise)).detach();
    listener_ = listener.get();
  }

  void spawn(const std::function<void()>& start, const Observer& observer) override {
    {
      const std::lock_guard lock(mutex_);
      start_ = &start;
    }
    has_work_.raise();
    for (std::array fds{pollfd{fd(), POLLIN, 0}, pollfd{has_started_.get(), POLLIN, 0}};
         poll_until(fds, Clock::now() + kForever) && fds[1].revents == 0;)
      serve(observer);
    has_started_.clear();
    const std::lock_guard lock(mutex_);  // Orders what `start` has written before our return.
  }

  [[nodiscard]] int fd() const override { return listener_.get(); }

  void serve(const Observer& observer) override {
    Notification held;
    // It fails if a signal has interrupted the call since.
    if (ioctl(fd(), kReceive, &held) != 0) return;
    SystemCall call{held.thread, held.call.nr};
    std::ranges::copy(held.call.args, call.arguments.begin());
    const auto finish = [this, id = held.id] { let_go(fd(), id); };
    const std::uint64_t request = call.arguments[0];
    if (held.call.arch != AUDIT_ARCH_X86_64) {
      observer({held.thread, FileAccess::Kind::unseen, "it runs a 32-bit program"});
    } else if (call.number == SYS_ptrace && request == PTRACE_TRACEME) {
      return tracer_.release(call.thread, finish);
    } else if (call.number == SYS_ptrace && (request == PTRACE_ATTACH || request == PTRACE_SEIZE)) {
      return tracer_.release(static_cast<pid_t>(call.arguments[1]), finish);
    } else if (sets_interrupting_handler(call)) {
      RestartTracer::trace(call.thread);
    } else {
      report_accesses(call, observer);
    }
    finish();
  }

  void on_wait(pid_t thread, int status) override { tracer_.on_wait(thread, status); }

 private:
  /// Children inherit the filter from this thread, so the worker's other threads are not held.
  void run_spawner(std::promise<Fd> promise) {
    Fd listener = install_filter();
    const bool has_filter = static_cast<bool>(listener);
    promise.set_value(std::move(listener));
    if (!has_filter) return;
    while (wait_readable(has_work_.get(), Clock::now() + kForever)) {
      has_work_.clear();
      {
        const std::lock_guard lock(mutex_);
        (*start_)();
      }
      has_started_.raise();
    }
  }

  Fd listener_;
  RestartTracer tracer_;
  std::mutex mutex_;
  const std::function<void()>* start_ = nullptr;
  EventFd has_work_;
  EventFd has_started_;
};

}  // namespace

FileWatch* FileWatch::get() {
  // Never destroyed, since its thread runs until the worker ends.
  static auto* const watch = new SeccompFileWatch;
  return watch->fd() < 0 ? nullptr : watch;
}

}  // namespace fallow::cli
