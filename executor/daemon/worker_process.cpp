#include "executor/daemon/worker_process.hpp"

#include <fcntl.h>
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

void WorkerProcess::stop() {
  if (!std::exchange(is_stopping_, true)) launcher_.kill(id_);
}

void WorkerProcess::load(const wire::Role& role, const wire::Load& load, int code) {
  const Fd page = make_memfd("fallow-page");
  resize_file(page.get(), sizeof(wire::WorkerPage));
  // Or the worker could make our reads of it fault.
  add_seals(page.get(), F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
  page_ = Mapping::shared(page.get(), 0, sizeof(wire::WorkerPage), Mapping::Access::write);
  order(role, {});
  order(load, std::array{code, page.get()});
}

void WorkerProcess::order(const wire::Order& order, std::span<const int> fds) {
  reports_owed_ += 2;  // A Listen may be answered, and then fail.
  if (control_.try_send(wire::encode(order), fds) == PacketSocket::Sent::full) stop();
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

  const auto& ended = std::get<launch::Ended>(event);
  const auto* page = reinterpret_cast<const wire::WorkerPage*>(page_.data());
  const Exit exit{ended.how, std::exchange(is_stopping_, true) && ended.by_sigkill,
                  page == nullptr ? 0 : page->calls_started.load(), output_.tail()};
  const auto on_exit = handlers.on_exit;
  on_exit(exit);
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
    stop();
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
