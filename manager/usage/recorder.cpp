#include "manager/usage/recorder.hpp"

#include "common/base/log.hpp"

namespace fallow::manager {
namespace {

/// A disk that hangs must not take the manager's memory too.
constexpr std::size_t kLargestBatch = 200'000;

}  // namespace

void Recorder::add(UsageRecord record) {
  const std::lock_guard lock(mutex_);
  if (batch_.size() == kLargestBatch) return;
  batch_.push_back(std::move(record));
  if (batch_.size() == 1) thread_.post([this] { commit(); });
}

void Recorder::commit() {
  std::vector<UsageRecord> records;
  {
    const std::lock_guard lock(mutex_);
    records.swap(batch_);
  }
  try {
    // The log first: a crash between the two repeats a line, and never loses one.
    store_.add(records, [this](const UsageStore::News& news) { audit_.write(news); });
  } catch (const std::exception& failure) {
    return complain(failure);
  }
  last_problem_.clear();
  for (const UsageRecord& record : records) on_stored_(record);
}

void Recorder::note_action(UserId user, std::string action, std::string target,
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
  if (std::exchange(last_problem_, failure.what()) == failure.what()) return;
  log::write(log::Level::error,
             fmt::format("usage is not being recorded, and the nodes keep it: {}", failure.what()));
}

}  // namespace fallow::manager
