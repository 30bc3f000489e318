#pragma once

#include "client/lease/lease_snapshot.hpp"
#include "common/base/event_loop.hpp"

namespace fallow::client {

class LeaseController;

/// How any thread reaches a LeaseController, which it may outlive.
class ControllerRef {
 public:
  explicit ControllerRef(EventLoop& loop) : mailbox_(loop.mailbox()) {}

  /// Runs `task` on the control loop, or drops it if the controller has been released.
  void post(std::function<void(LeaseController&)> task) const {
    mailbox_->post([shared = shared_, task = std::move(task)] {
      if (shared->controller != nullptr) task(*shared->controller);
    });
  }
  [[nodiscard]] const LeaseSnapshot& snapshot() const { return shared_->snapshot; }

 private:
  friend class LeaseController;

  struct Shared {
    LeaseController* controller = nullptr;
    LeaseSnapshot snapshot;
  };

  std::shared_ptr<Mailbox> mailbox_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace fallow::client
