#include "common/base/daemon.hpp"

#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "common/base/command_line.hpp"
#include "common/base/log.hpp"

namespace fallow {
namespace {

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

}  // namespace

int Daemon::main(int argc, char** argv, const std::string& name, const std::string& purpose,
                 const std::function<void(Daemon&)>& body) {
  Daemon daemon;
  daemon.name_ = name;
  std::string path;
  int lifeline = -1;
  const auto start = [&] {
    if (!path.empty()) daemon.config_ = Config::load(path);
    if (lifeline >= 0) {
      daemon.lifeline_.reset(lifeline);
      close_from(lifeline + 1);  // We must not keep our owner's pipes open.
    }

    // Before any thread starts, so that none of them takes these.
    const sigset_t signals = stop_signals();
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    (void)std::signal(SIGPIPE, SIG_IGN);
    // We report gRPC's failures in our own words.
    setenv("GRPC_VERBOSITY", "NONE", 0);
    body(daemon);
    return 0;
  };
  return CommandLine::main(argc, argv, name, purpose, [&](CommandLine line) {
    line.option("--config", "FILE", path, "A TOML file. Every key has a default");
    line.flag("--check", daemon.only_check_, "Check the config and exit");
    line.number("--lifeline", lifeline, 3, 1023, "");  // Between a private cluster and its owner.
    line.action(start);
  });
}

bool Daemon::finish_config() {
  std::string level = "info";
  config_.read("log_level", level);
  config_.check("log_level", [&] { log::start(name_, log::parse_level(level)); });
  config_.finish();
  if (only_check_) fmt::print("{}: the config is valid\n", name_);
  return !only_check_;
}

void Daemon::announce_ready(const std::string& address) {
  // One that comes through srun is a pipe, and takes no answer.
  if (lifeline_ && !std::exchange(announced_, true))
    send(lifeline_.get(), address.data(), address.size(), MSG_NOSIGNAL);
}

void Daemon::run(EventLoop& loop) {
  const sigset_t signals = stop_signals();
  const Fd signalled(check_system(signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals"));
  const Task stop = [&loop] { loop.stop(); };
  const Subscription on_signal = loop.watch(signalled.get(), stop);
  const Subscription on_orphaned = lifeline_ ? loop.watch(lifeline_.get(), stop) : Subscription();
  loop.run();
  log::info("stopping");
}

}  // namespace fallow
