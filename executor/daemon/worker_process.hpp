#pragma once

#include "common/base/mapping.hpp"
#include "common/wire/control.hpp"
#include "executor/daemon/output.hpp"
#include "executor/launcher/launcher.hpp"

namespace fallow::executor {

/// One worker, as the executor holds it. It runs a user's code, so nothing it says is trusted.
class WorkerProcess : Pinned {
 public:
  struct Exit {
    std::string how;
    bool stopped = false;  ///< It died of `stop`, and of nothing else.
    std::uint64_t calls_started = 0;
    std::string last_output;
  };
  struct Handlers {
    std::function<void(const wire::Report&)> on_report = [](const auto&) {};
    std::function<void(const std::string&)> on_output = [](const auto&) {};
    /// Comes last, and may destroy the worker.
    std::function<void(const Exit&)> on_exit = [](const auto&) {};
  };

  WorkerProcess(Launcher& launcher, EventLoop& loop);
  ~WorkerProcess();

  void load(const wire::Role& role, const wire::Load& load, int code);
  void listen(const wire::Listen& listen) { order(listen, {}); }
  void stop();

  [[nodiscard]] int pid() const { return pid_; }

  Handlers handlers;

 private:
  void order(const wire::Order& order, std::span<const int> fds);
  void on_event(const launch::Event& event);
  bool read_report();
  bool read_output();
  void watch_output();

  Launcher& launcher_;
  EventLoop& loop_;
  std::uint64_t id_ = 0;
  int pid_ = 0;
  bool is_stopping_ = false;
  int reports_owed_ = 0;
  PacketSocket control_;
  Fd output_pipe_;
  Output output_;
  Mapping page_;
  Subscription control_watch_;
  Subscription output_watch_;
};

}  // namespace fallow::executor
