#include "client/api/lease_handle.hpp"

#include "client/lease/lease_controller.hpp"
#include "client/task/task_runner.hpp"

namespace fallow::detail {
namespace {

using client::LeaseController;

/// The future is ready, with a broken promise, if the lease has been released.
template <class Request>
std::future<void> ask(const client::ControllerRef& ref, Request request) {
  auto promise = std::make_shared<std::promise<void>>();
  std::future<void> answer = promise->get_future();
  ref.post([request, promise = std::move(promise)](LeaseController& controller) {
    std::invoke(request, controller, promise);
  });
  return answer;
}

client::Dispatcher::Callbacks callbacks_to(const client::ControllerRef& ref) {
  return {[ref](client::WorkerId worker, const client::StopRequest& request) {
            ref.post([=](LeaseController& controller) { controller.stop_worker(worker, request); });
          },
          [ref](client::WorkerId worker, client::CallRange calls) {
            ref.post([=](LeaseController& controller) { controller.recall(worker, calls); });
          }};
}

}  // namespace

LeaseHandle::LeaseHandle(client::LeaseSpec spec, const std::shared_ptr<Connection>& connection,
                         const Binding& binding,
                         const std::shared_ptr<client::MemoryDirectory>& memory_directory)
    : id_(spec.id),
      options_{.workers = spec.options.workers,
               .wait = spec.options.wait,
               .shared = spec.options.shared},
      code_name_(spec.code.name),
      token_(spec.options.shared ? spec.token().text() : ""),
      is_guest_(spec.is_guest),
      program_(spec.runs_lambdas ? &client::OwnProgram::get() : nullptr),
      ref_(connection->control().loop()),
      dispatcher_(connection->progress_thread(), spec.code.functions, spec.workers,
                  static_cast<std::size_t>(spec.options.max_queued), callbacks_to(ref_),
                  spec.options.shared),
      membership_(spec.workers),
      transports_(spec.transports),
      has_passing_workers_(spec.calls_per_worker != 0),
      connection_(connection) {
  const auto has_work = [this, renews = binding.renews] {
    client::TaskRunner* tasks = tasks_;
    return renewals_.use_count() > 1 || (tasks != nullptr && tasks->needs_lease()) ||
           (renews && (was_used_.exchange(false) || dispatcher_.has_work()));
  };
  dispatcher_.function_table().name_calls_with(spec.name_call);
  spec.heartbeat_timeout = connection->rpc().heartbeat_timeout();
  controller_ = std::make_unique<LeaseController>(
      std::move(spec), ref_, connection->control(), connection->rpc(), dispatcher_,
      memory_directory ? static_cast<client::WorkerDirectory&>(*memory_directory) : membership_,
      arena_, has_work);
  try {
    std::future<void> ready = ask(ref_, &LeaseController::start);
    while (binding.meanwhile && ready.wait_for(50ms) != std::future_status::ready)
      binding.meanwhile();
    ready.get();
  } catch (...) {
    release();
    throw;
  }
}

LeaseHandle::~LeaseHandle() {
  release();
  if (!is_inherited()) arena_->close_file();
}

Buffer LeaseHandle::reachable_copy(ByteView bytes) {
  if (bytes.size() <= transport::kRingLayouts[0].body_bytes() || arena_->find(bytes) != nullptr)
    return {};
  Buffer copy = buffer(bytes.size());
  copy_bytes(bytes, copy.data());
  return copy;
}

client::TaskRunner& LeaseHandle::tasks() {
  std::call_once(has_tasks_, [this] {
    if (options_.shared || is_guest_)
      fail(ErrorCode::invalid_argument, "tasks need the workers to themselves. Leave out `shared`");
    own_tasks_ = std::make_unique<client::TaskRunner>(
        dispatcher_, client::TaskRunner::Settings{
                         {static_cast<std::size_t>(options_.workers), has_passing_workers_},
                         transports_,
                         [this](Duration timeout) { expect_timeout(timeout); }});
    membership_.subscribe(*own_tasks_);
    tasks_ = own_tasks_.get();
  });
  return *own_tasks_;
}

void LeaseHandle::refuse_task() const {
  fail(ErrorCode::invalid_argument,
       "this lease runs {}, and a lambda needs one that runs this program. Leave out `code`",
       quote(code_name_));
}

const std::string& LeaseHandle::token() const {
  if (token_.empty())
    fail(ErrorCode::invalid_argument, "this lease has no token. Set `shared` in its options");
  return token_;
}

std::uint16_t LeaseHandle::find_function(std::string_view name) {
  if (program_ != nullptr) {
    fail(ErrorCode::unknown_function,
         "this lease runs the program's own lambdas. For a function by name, set `code`");
  }
  return client::find_function(dispatcher_.function_table().names(), name, code_name_);
}

void LeaseHandle::flush_output() const { ask(ref_, &LeaseController::flush_output).wait(); }

void LeaseHandle::extend(Duration more) const {
  if (more < 0s)
    fail(ErrorCode::invalid_argument, "a lease cannot be extended by less than nothing");
  if (is_guest_) fail(ErrorCode::forbidden, "only the lease's owner can extend it");
  try {
    ask(ref_, [more](LeaseController& controller, const LeaseController::Promise& done) {
      controller.extend(std::min(more, kForever), done);
    }).get();
  } catch (const std::future_error&) {
    fail(ErrorCode::lease_ended, "the lease was released");
  }
}

void LeaseHandle::expect_timeout(Duration timeout) {
  if (timeout >= shortest_timeout_.load()) return;
  // A race may leave a longer one here, which costs only another message.
  shortest_timeout_ = timeout;
  ref_.post([timeout](LeaseController& controller) { controller.expect_timeout(timeout); });
}

void LeaseHandle::release() noexcept {
  if (is_inherited()) return;
  std::call_once(is_released_, [this] {
    ask(ref_, &LeaseController::release).wait();
    if (client::TaskRunner* tasks = tasks_) tasks->close();
    controller_.reset();
    connection_.reset();
    arena_->trim();
  });
}

}  // namespace fallow::detail
