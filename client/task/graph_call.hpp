#pragma once

#include "client/call/call.hpp"
#include "client/object/object_store.hpp"
#include "client/task/messages.hpp"
#include "client/task/placement.hpp"

namespace fallow::client {

/// A work order as a call. It can be used again once that has ended.
class GraphCall : NonMovable {
 public:
  Call& prepare(WorkOrder order, Placement& placement);
  /// Tells the placement how it has ended. A large value that has come goes into `store`.
  void report(Placement& placement, ObjectStore& store, std::size_t functions);
  void clear();

  [[nodiscard]] PeerId worker() const { return order_.worker; }

 private:
  void append(ByteView bytes);
  template <class Head>
  void append_head(const Head& head) {
    append(std::as_bytes(std::span(&head, 1)));
  }
  void pad() { input_.resize(round_up(input_.size(), message::kAlignment)); }
  void write_task(const GraphTask& task, Placement& placement);
  void write_input(TaskId id, Placement& placement);
  void write_failure(const detail::TaskFailure& failure);
  void read_reply(ByteView reply, Placement& placement, ObjectStore& store, std::size_t functions);

  WorkOrder order_;
  TaskId subject_ = 0;  ///< The task that it runs, or goes on with.
  std::vector<std::byte> input_;
  std::vector<detail::BorrowedSpan> borrowed_spans_;
  alignas(16) std::array<std::byte, detail::kSmallBytes> small_reply_{};
  std::optional<Call> call_;
};

detail::TaskStatus status_of(const GraphTask& task);

/// Gives a task of the kind `value` its bytes. They go into `store` if they are large.
void set_value(Placement& placement, ObjectStore& store, TaskId id, ByteView bytes);

}  // namespace fallow::client
