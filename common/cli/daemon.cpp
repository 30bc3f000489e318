#include "common/cli/daemon.hpp"

#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/cli/command_line.hpp"

namespace fallow {
namespace {

sigset_t daemon_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  return signals;
}

log::Style read_log_style(Config& config) {
  log::Style style;
  std::string level = "info";
  config.read("log_level", level);
  config.check("log_level", [&] { style.least = log::parse_level(level); });
  style.as_json = config.read_choice("log_format", {"text", "json"}) == "json";
  return style;
}

bool is_live(const std::string& key, const std::vector<std::string>& live_keys) {
  return key == "version" || key.starts_with("log_") ||
         std::ranges::any_of(live_keys, [&](const std::string& live) {
           return live.ends_with('.') ? key.starts_with(live) : key == live;
         });
}

}  // namespace

int Daemon::main(int argc, char** argv, const std::string& name, const std::string& purpose,
                 const std::function<void(Daemon&)>& body) {
  Daemon daemon;
  daemon.name_ = name;
  int lifeline = -1;
  const auto start = [&] {
    if (!daemon.path_.empty()) daemon.config_ = Config::load(daemon.path_);
    if (lifeline >= 0) {
      daemon.lifeline_.reset(lifeline);
      close_from(lifeline + 1);  // We must not keep our owner's pipes open.
    }

    // Before any thread starts, so that none of them takes these.
    const sigset_t signals = daemon_signals();
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    (void)std::signal(SIGPIPE, SIG_IGN);
    // We report gRPC's failures in our own words.
    setenv("GRPC_VERBOSITY", "NONE", 0);
    try {
      body(daemon);
    } catch (const std::exception& failure) {
      daemon.set_status(failure.what());
      if (!log::is_json()) throw;
      log::error("{}", failure.what());
      return exit_status(as_error(failure));
    }
    return 0;
  };
  return CommandLine::main(argc, argv, name, purpose, [&](CommandLine line) {
    line.option("--config", "FILE", daemon.path_, "A TOML file. Every key has a default");
    line.flag("--check", daemon.only_check_, "Check the config and exit");
    line.number("--lifeline", lifeline, 3, 1023, "");  // Between a private cluster and its owner.
    line.footer("SIGHUP reloads the config, and SIGTERM stops it gracefully.");
    line.action(start);
  });
}

bool Daemon::finish_config(const std::string& node) {
  const log::Style style = read_log_style(config_);
  config_.finish();
  if (only_check_) {
    fmt::print("{}: {}\n", name_,
               path_.empty() ? "the defaults are valid. To check a file, give --config FILE"
                             : "the config is valid");
    return false;
  }
  log::start(name_, node);
  log::set_style(style);
  return true;
}

void Daemon::announce_ready(const std::string& address) {
  // One that comes through srun is a pipe, and takes no answer.
  if (lifeline_ && !std::exchange(announced_, true))
    send(lifeline_.get(), address.data(), address.size(), MSG_NOSIGNAL);
}

void Daemon::set_status(const std::string& status) {
  if (std::exchange(status_, status) != status)
    service_manager_.tell("STATUS=" + printable(status));
}

bool Daemon::take_signal() {
  signalfd_siginfo signal{};
  if (read(signals_.get(), &signal, sizeof signal) <= 0) return false;
  // A tethered daemon's config came through a pipe, and to it SIGHUP means that its login has gone.
  return signal.ssi_signo != SIGHUP || has_lifeline();
}

void Daemon::run(EventLoop& loop, const Reloading& reloading, const Task& wind_down) {
  const sigset_t signals = daemon_signals();
  signals_.reset(check_system(signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals"));
  ThreadLoop reader("fallow-reload");
  Subscription on_signal = loop.watch(signals_.get(), [&] {
    if (take_signal()) return loop.stop();
    if (path_.empty()) return log::warning("there is nothing to reload: it was given no --config");
    service_manager_.tell(
        fmt::format("RELOADING=1\nMONOTONIC_USEC={}", Clock::now().time_since_epoch() / 1us));
    reader.post([&] {
      loop.post([this, conclude = reread(reloading)] {
        if (is_stopping_) return;
        conclude();
        service_manager_.tell("READY=1");
      });
    });
  });
  Subscription on_orphaned =
      lifeline_ ? loop.watch(lifeline_.get(), [&loop] { loop.stop(); }) : Subscription();
  service_manager_.tell("READY=1");
  loop.run();
  is_stopping_ = true;
  service_manager_.tell("STOPPING=1");
  log::info("stopping");
  on_signal = {};
  on_orphaned = {};
  if (wind_down) wind_down();
}

Subscription Daemon::linger(EventLoop& loop, Duration limit, Task hurry) {
  service_manager_.tell(fmt::format("EXTEND_TIMEOUT_USEC={}", limit / 1us));
  return loop.watch(signals_.get(), [this, hurry = std::move(hurry)] {
    if (take_signal()) hurry();
  });
}

Task Daemon::reread(const Reloading& reloading) {
  try {
    // A pipe would read as empty the second time, or never answer.
    if (std::error_code ignored; std::filesystem::is_other(path_, ignored))
      fail(ErrorCode::bad_config, "{} is not a regular file", quote(path_));
    Config fresh = Config::load(path_);
    const Task apply = reloading.read(fresh);
    const log::Style style = read_log_style(fresh);
    fresh.finish();
    std::vector<std::string> fixed = fresh.keys_unlike(config_);
    std::erase_if(fixed, [&](const std::string& key) { return is_live(key, reloading.live_keys); });
    return [=, this] {
      log::set_style(style);
      apply();
      is_config_stale_ = !fixed.empty();
      if (is_config_stale_) log::warning("only a restart will change {}", join(fixed, ", "));
      log::info("reloaded {}", quote(path_));
    };
  } catch (const std::exception& failure) {
    return [this, why = std::string(failure.what())] {
      is_config_stale_ = true;
      log::error("the old config stays in effect: {}", why);
    };
  }
}

}  // namespace fallow
