#pragma once

#include "common/base/thread_loop.hpp"
#include "manager/usage/audit.hpp"

namespace fallow::manager {

/// Keeps the usage database and the audit log on a thread of their own, so that no grant waits for
/// a disk. What arrives during one commit shares the next.
class Recorder : NonMovable {
 public:
  /// Runs on the recorder's thread, once the record is on disk.
  using OnStored = std::function<void(const UsageRecord&)>;

  /// As of the last commit, so that nobody waits for a disk that hangs.
  struct Summary {
    std::shared_ptr<const Harvest> harvest;
    std::string problem;  ///< Why usage is not being recorded.
  };

  Recorder(const std::string& database, const std::string& audit_log, OnStored on_stored)
      : store_(database),
        first_drains_(store_.drains()),
        audit_(audit_log),
        on_stored_(std::move(on_stored)) {
    summarise();
  }

  /// What the store held at the start.
  [[nodiscard]] const std::map<std::string, std::string>& first_drains() const {
    return first_drains_;
  }

  /// If it cannot be stored it is dropped: its node will send it again.
  void add(UsageRecord record);
  void add(const IncidentCounts& incident_counts);
  [[nodiscard]] Summary summary() const;
  void record_action(UserId user, std::string action, std::string target, std::string reason);
  /// Runs `task` on the recorder's thread, after all that has been added. It must not throw.
  void with_store(std::function<void(UsageStore&)> task);

 private:
  void commit();
  void summarise();
  void complain(const std::exception& failure);

  UsageStore store_;
  std::map<std::string, std::string> first_drains_;
  AuditLog audit_;
  OnStored on_stored_;
  mutable std::mutex mutex_;
  std::vector<UsageRecord> batch_;
  IncidentCounts incident_counts_;
  bool is_commit_due_ = false;
  Summary summary_;
  ThreadLoop thread_{"fallow-usage"};
};

}  // namespace fallow::manager
