#include "executor/daemon/worker_process.hpp"

#include <unistd.h>

#include "common/wire/codec.hpp"

namespace fallow::executor {

WorkerProcess::WorkerProcess(Launcher& launcher, EventLoop& loop)
    : launcher_(launcher), loop_(loop) {
  auto [ours, theirs] = PacketSocket::pair();
  Pipe pipe = make_pipe();
  control_ = std::move(ours);
  output_pipe_ = std::move(pipe.read);
  set_nonblocking(output_pipe_.get());
  watch_output();
  id_ = launcher_.start(duplicate(theirs.fd()), std::move(pipe.write),
                        [this](const launch::Event& event) { on_event(event); });
}

WorkerProcess::~WorkerProcess() {
  stop();
  launcher_.forget(id_);
}

void WorkerProcess::stop_as(Cause cause) {
  if (stopping_) return;
  stopping_ = cause;
  // The signal takes a while, in which it must start no call that could have gone elsewhere.
  page_.doom(wire::WorkerPage::kCount);
  launcher_.kill(id_);
}

bool WorkerProcess::stop_in_call(std::uint64_t number) {
  if (!page_.doom(number)) return false;
  is_stopped_for_a_call_ = !stopping_;
  stop();
  return true;
}

void WorkerProcess::suspect(std::uint64_t number) {
  const std::pair state(number, page_.calls_started());
  if (page_.is_in_a_call()) return;
  // Once is not enough: its reply may be on the way.
  if (std::exchange(idle_at_, state) != state) idle_since_ = Clock::now();
  if (Clock::now() - idle_since_ >= 1s) stop_as(Cause::stalled);
}

void WorkerProcess::load(wire::Role role, Bytes memory, const wire::Load& load, int code) {
  const Premises& premises = launcher_.premises();
  memory_ = memory;
  loaded_at_ = Clock::now();
  premises.cgroups.limit(id_, role.cpus, memory);
  if (!premises.cgroups.exist()) role.data_limit = memory;
  role.user.scratch = premises.scratch.path_for(id_);
  const Fd page = page_.take_file();
  order(role, {});
  order(load, std::array{code, page.get()});
}

void WorkerProcess::order(const wire::Order& order, std::span<const int> fds) {
  reports_owed_ += 2;  // A Listen may be answered, and then fail.
  if (control_.try_send(wire::encode(order), fds) == PacketSocket::Sent::full)
    stop_as(Cause::crashed);
}

void WorkerProcess::on_event(const launch::Event& event) {
  if (const auto* started = std::get_if<launch::Started>(&event)) {
    pid_ = started->pid;
    // Only now, because reports are passed on with the pid.
    control_watch_ = loop_.watch(control_.fd(), [this] { read_report(); });
    return;
  }
  // Bounded: a child that the worker left may still be writing.
  for (int i = 0; i < 16 && read_report(); ++i) {
  }
  for (int i = 0; i < 16 && read_output(); ++i) {
  }
  if (const std::string rest = output_.finish(); !rest.empty()) handlers.on_output(rest);
  control_watch_ = {};
  output_watch_ = {};

  const Exit exit = explain(std::get<launch::Ended>(event));
  stopping_ = exit.cause;
  const auto on_exit = handlers.on_exit;
  on_exit(exit);
}

WorkerProcess::Exit WorkerProcess::explain(const launch::Ended& ended) const {
  Exit exit{ended.how, Cause::crashed, page_.calls_started(), output_.tail()};
  // A lost channel makes the client ask for a stop, which may overtake the news of the real cause.
  // But under v1 the kernel may have killed only a child, long before a call ran past its time.
  const bool was_killed_for_memory =
      ended.out_of_memory && ended.by_sigkill && !is_stopped_for_a_call_;
  const bool hit_rlimit = !launcher_.premises().cgroups.exist() && page_.was_refused_memory();
  if (was_killed_for_memory || hit_rlimit) {
    exit.cause = Cause::out_of_memory;
    exit.how = fmt::format("ran out of memory at its limit of {}, and {}. Lease more",
                           format_bytes(memory_), ended.how);
  } else if (ended.by_sigkill) {
    exit.cause = stopping_.value_or(Cause::crashed);
  } else if (page_.is_loading()) {
    exit.cause = Cause::crashed_loading;
  }
  return exit;
}

bool WorkerProcess::read_report() {
  std::optional<wire::Report> report;
  try {
    if (const auto packet = control_.try_receive()) {
      if (--reports_owed_ < 0) fail(ErrorCode::protocol, "a report that nothing asked for");
      report = wire::decode<wire::Report>(packet->data);
    }
  } catch (const Error&) {
    control_watch_ = {};
    stop_as(Cause::crashed);
  }
  if (control_.closed()) control_watch_ = {};
  if (report) handlers.on_report(*report);
  return report.has_value();
}

void WorkerProcess::watch_output() {
  output_watch_ = loop_.watch(output_pipe_.get(), [this] {
    // A flood slows the function that makes it, and not the executor.
    if (read_output() && output_.is_dropping()) {
      output_watch_ = loop_.after(5ms, [this] { watch_output(); });
    }
  });
}

bool WorkerProcess::read_output() {
  std::string bytes(64 * kKiB, '\0');
  const ssize_t count = read(output_pipe_.get(), bytes.data(), bytes.size());
  if (count == 0) output_watch_ = {};
  if (count <= 0) return false;
  bytes.resize(static_cast<std::size_t>(count));
  if (const std::string lines = output_.add(bytes, Clock::now()); !lines.empty()) {
    handlers.on_output(lines);
  }
  return true;
}

}  // namespace fallow::executor
