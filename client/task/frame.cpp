#include "client/task/frame.hpp"

#include <thread>

#include "common/base/semaphore.hpp"
#include "common/worker/code.hpp"

namespace fallow::client::frame {
namespace {

struct TaskThread {
  std::thread thread;
  Semaphore may_run;
  Semaphore has_stopped;
  bool has_ended = false;
  std::exception_ptr failure;
};

detail::TaskId outermost = 0;

/// Never destroyed, since its threads may be running.
std::unordered_map<detail::TaskId, TaskThread>& threads() {
  static auto* all = new std::unordered_map<detail::TaskId, TaskThread>();
  return *all;
}

int await(detail::TaskId task) {
  TaskThread& own = threads().at(task);
  own.has_stopped.acquire();
  if (!own.has_ended) return 0;
  own.thread.join();
  const std::exception_ptr failure = own.failure;
  threads().erase(task);
  if (failure) std::rethrow_exception(failure);
  return 0;
}

int start_on_thread(detail::TaskId task, std::function<void()> body) {
  TaskThread& own = threads()[task];
  try {
    own.thread = std::thread([&own, body = std::move(body)] {
      try {
        body();
      } catch (...) {
        own.failure = std::current_exception();
      }
      own.has_ended = true;
      own.has_stopped.release();
    });
  } catch (const std::system_error& failure) {
    threads().erase(task);
    throw worker::CallAborted(
        make_error(ErrorCode::limit_exceeded,
                   "{} tasks are waiting for others on one worker, which cannot start a thread for "
                   "another ({}). Nest fewer, or lease more workers",
                   threads().size() + 1, failure.what()));
  }
  return await(task);
}

}  // namespace

int start(detail::TaskId task, std::function<void()> body) {
  if (outermost != 0) return start_on_thread(task, std::move(body));
  outermost = task;
  try {
    body();
  } catch (...) {
    outermost = 0;
    throw;
  }
  outermost = 0;
  return 0;
}

int resume(detail::TaskId task) {
  if (task == outermost) return worker::Invocation::kResumed;
  threads().at(task).may_run.release();
  return await(task);
}

void suspend(detail::TaskId task, worker::Invocation& call) {
  if (task == outermost) return call.suspend();
  TaskThread& own = threads().at(task);
  own.has_stopped.release();
  own.may_run.acquire();
}

}  // namespace fallow::client::frame
