#pragma once

#include "common/base/thread_loop.hpp"
#include "manager/usage/audit.hpp"

namespace fallow::manager {

/// Keeps the usage database and the audit log on a thread of their own, so that no grant waits for
/// a disk. What arrives during one commit shares the next.
class Recorder : Pinned {
 public:
  /// Runs on the recorder's thread, once the record is on disk.
  using OnStored = std::function<void(const UsageRecord&)>;

  Recorder(const std::string& database, const std::string& audit_log, OnStored on_stored)
      : store_(database),
        first_drains_(store_.drains()),
        audit_(audit_log),
        on_stored_(std::move(on_stored)) {}

  /// What the store held at the start.
  [[nodiscard]] const std::map<std::string, std::string>& first_drains() const {
    return first_drains_;
  }

  /// If it cannot be stored it is dropped: its node will send it again.
  void add(UsageRecord record);
  void note_action(UserId user, std::string action, std::string target, std::string reason);
  /// Runs `task` on the recorder's thread, after all that has been added. It must not throw.
  void with_store(std::function<void(UsageStore&)> task);

 private:
  void commit();
  void complain(const std::exception& failure);

  UsageStore store_;
  std::map<std::string, std::string> first_drains_;
  AuditLog audit_;
  OnStored on_stored_;
  std::mutex mutex_;
  std::vector<UsageRecord> batch_;
  std::string last_problem_;
  ThreadLoop thread_{"fallow-usage"};
};

}  // namespace fallow::manager
