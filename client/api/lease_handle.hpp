#pragma once

#include <fallow/detail/core.hpp>
#include <mutex>

#include "client/api/connection.hpp"
#include "client/call/dispatcher.hpp"
#include "client/code/own_program.hpp"
#include "client/group/group_membership.hpp"
#include "client/lease/controller_ref.hpp"
#include "client/lease/lease_spec.hpp"

namespace fallow::client {
class TaskRunner;
}

namespace fallow::detail {

template <class T>
T& present(const std::shared_ptr<T>& pointer, const char* what) {
  if (!pointer) fail(ErrorCode::invalid_argument, "this {} has been moved from", what);
  if (pointer->is_inherited())
    fail(ErrorCode::invalid_argument, "a forked child cannot use its parent's {}", what);
  return *pointer;
}

/// What a Lease, its Functions and their calls share. After a release it only refuses calls.
class LeaseHandle : NonMovable {
 public:
  /// A memory lease's workers go into `memory_directory`, and any other's into its membership.
  LeaseHandle(client::LeaseSpec spec, const std::shared_ptr<Connection>& connection,
              const Binding& binding,
              const std::shared_ptr<client::MemoryDirectory>& memory_directory = nullptr);
  ~LeaseHandle();

  client::Dispatcher& dispatcher() { return dispatcher_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  /// Those that say what it has, and not what its workers start with.
  [[nodiscard]] const LeaseOptions& options() const { return options_; }
  [[nodiscard]] bool is_guest() const { return is_guest_; }
  client::GroupMembership& membership() { return membership_; }
  /// Held for the whole of a group call.
  std::timed_mutex& group_turn() { return group_turn_; }
  /// It is made when it is first asked for, so that a lease that only calls pays nothing for it.
  client::TaskRunner& tasks();
  void check_runs_lambdas() const {
    if (program_ == nullptr) refuse_task();
  }
  std::uint16_t find_function(std::string_view name);
  [[nodiscard]] std::uint16_t find_task(std::size_t registered) const {
    check_runs_lambdas();
    return program_->function_of(registered);
  }
  [[nodiscard]] const std::string& token() const;
  Buffer buffer(std::size_t size) { return to_buffer(arena_->allocate(size), size); }
  /// Empty if workers reach `bytes` as well as they are.
  Buffer reachable_copy(ByteView bytes);
  [[nodiscard]] const std::shared_ptr<transport::Arena>& arena() const { return arena_; }
  static Buffer to_buffer(transport::Block block, std::size_t size);

  /// A forked child's copy must leave the calls and the workers alone.
  [[nodiscard]] bool is_inherited() const { return fork_guard_.is_inherited(); }

  [[nodiscard]] std::vector<WorkerInfo> workers() const { return ref_.snapshot().workers(); }
  [[nodiscard]] Milestones milestones() const { return ref_.snapshot().milestones(); }
  [[nodiscard]] Duration time_left() const { return ref_.snapshot().time_left(); }
  [[nodiscard]] bool is_short_for_share() const { return ref_.snapshot().is_short_for_share(); }
  void flush_output() const;
  void extend(Duration more) const;
  /// Calls with this timeout may follow.
  void expect_timeout(Duration timeout);
  /// The lease is renewed for as long as what this returns is kept.
  std::shared_ptr<void> keep_renewed() { return renewals_; }
  void mark_used() {
    if (!was_used_.load(std::memory_order_relaxed)) was_used_ = true;
  }
  void release() noexcept;

 private:
  [[noreturn]] void refuse_task() const;

  std::string id_;
  LeaseOptions options_;
  std::string code_name_;
  std::string token_;
  bool is_guest_;
  const client::OwnProgram* program_;  ///< Null unless the lease runs its lambdas.
  std::atomic<bool> was_used_{false};
  std::shared_ptr<int> renewals_ = std::make_shared<int>();
  std::atomic<Duration> shortest_timeout_{Duration::max()};
  ForkGuard fork_guard_;
  std::shared_ptr<transport::Arena> arena_ = std::make_shared<transport::Arena>();
  client::ControllerRef ref_;
  client::Dispatcher dispatcher_;
  client::GroupMembership membership_;
  std::timed_mutex group_turn_;
  std::vector<std::string> transports_;
  bool has_passing_workers_;
  std::once_flag has_tasks_;
  std::unique_ptr<client::TaskRunner> own_tasks_;
  std::atomic<client::TaskRunner*> tasks_{nullptr};
  // A release ends these two, though Functions may keep the rest.
  std::shared_ptr<Connection> connection_;
  std::unique_ptr<client::LeaseController> controller_;
  std::once_flag is_released_;
};

}  // namespace fallow::detail
