#include "manager/usage/recorder.hpp"

#include "common/base/datetime.hpp"
#include "common/base/log.hpp"

namespace fallow::manager {
namespace {

/// A disk that hangs must not take the manager's memory too.
constexpr std::size_t kLargestBatch = 200'000;
constexpr std::int64_t kSecondsShown = 31 * 86'400;

}  // namespace

void Recorder::add(UsageRecord record) {
  const std::lock_guard lock(mutex_);
  if (batch_.size() == kLargestBatch) return;
  batch_.push_back(std::move(record));
  if (!std::exchange(is_commit_due_, true)) thread_.post([this] { commit(); });
}

void Recorder::add(const IncidentCounts& incident_counts) {
  const std::lock_guard lock(mutex_);
  incident_counts_.reclaims += incident_counts.reclaims;
  incident_counts_.failures += incident_counts.failures;
  if (!std::exchange(is_commit_due_, true)) thread_.post([this] { commit(); });
}

Recorder::Summary Recorder::summary() const {
  const std::lock_guard lock(mutex_);
  return summary_;
}

void Recorder::summarise() {
  auto harvest =
      std::make_shared<Harvest>(store_.harvest(unix_milliseconds() / 1000 - kSecondsShown));
  const std::lock_guard lock(mutex_);
  summary_ = {std::move(harvest), ""};
}

void Recorder::commit() {
  std::vector<UsageRecord> records;
  IncidentCounts incident_counts;
  {
    const std::lock_guard lock(mutex_);
    records.swap(batch_);
    incident_counts = std::exchange(incident_counts_, {});
    is_commit_due_ = false;
  }
  try {
    store_.add(records, [&](const UsageStore::News& news) {
      if (incident_counts.reclaims + incident_counts.failures > 0)
        store_.add_incident_counts(unix_milliseconds() / 1000, incident_counts);
      // The log first: a crash between the two repeats a line, and never loses one.
      audit_.write(news);
    });
    incident_counts = {};
    summarise();
  } catch (const std::exception& failure) {
    complain(failure);
    // Nobody will send these again.
    const std::lock_guard lock(mutex_);
    incident_counts_ = {incident_counts_.reclaims + incident_counts.reclaims,
                        incident_counts_.failures + incident_counts.failures};
    return;
  }
  for (const UsageRecord& record : records) on_stored_(record);
}

void Recorder::record_action(UserId user, std::string action, std::string target,
                             std::string reason) {
  thread_.post([=, this, action = std::move(action), target = std::move(target),
                reason = std::move(reason)] {
    try {
      audit_.write_action(user, action, target, reason);
    } catch (const std::exception& failure) {
      complain(failure);
    }
  });
}

void Recorder::with_store(std::function<void(UsageStore&)> task) {
  thread_.post([this, task = std::move(task)] { task(store_); });
}

void Recorder::complain(const std::exception& failure) {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(summary_.problem, failure.what()) == failure.what()) return;
  }
  log::error("usage is not being recorded, and the nodes keep it: {}", failure.what());
}

}  // namespace fallow::manager
