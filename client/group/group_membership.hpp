#pragma once

#include "client/group/deadlock_detector.hpp"
#include "client/memory/memory_directory.hpp"

namespace fallow::client {

/// A lease's workers as a group: who has which rank, the links between them, and the memory that
/// they may reach. Thread-safe.
class GroupMembership final : public WorkerDirectory {
 public:
  /// The ranks stay the same, with their links, until a call fails or a member goes.
  struct Formation {
    wire::Epoch epoch = 0;
    std::vector<EndpointPtr> ranks;
  };

  explicit GroupMembership(std::size_t workers) : workers_(workers) {}

  /// For the next group call. Null while a worker is missing; throws once the lease has ended.
  std::shared_ptr<const Formation> form();
  [[nodiscard]] std::size_t count_present();
  /// A rank has ended its part of the call well.
  void on_rank_returned() { has_returned_ = true; }
  /// Makes every rank's operations fail.
  void abort();
  [[nodiscard]] bool is_aborted() const { return is_aborted_; }
  /// What has befallen the formation, other than a call that failed.
  std::optional<Error> failure();
  /// The rank whose loss has aborted the others, if that is what did.
  std::optional<std::uint32_t> first_lost();

  /// Tells it too of the workers that there are, and of all that follows.
  void subscribe(WorkerDirectory& subscriber);
  void attach(std::shared_ptr<MemoryDirectory> memory_directory);

  void add(const EndpointPtr& worker) override;
  void remove(const EndpointPtr& worker, const Error& why) override;
  void on_signal(const EndpointPtr& worker, const wire::WorkerSignal& signal) override;
  void set_paused(const EndpointPtr& worker, bool is_paused) override;
  void drop_awaited_objects(const EndpointPtr& worker) override;
  KeptState kept_by(const EndpointPtr& worker) override;
  bool has_memory() override {
    const std::lock_guard lock(mutex_);
    return memory_directory_ != nullptr;
  }
  void end(const Error& why) override;

 private:
  void on_link_request(std::uint32_t rank, std::uint32_t other);
  void on_failure(const Error& why);
  void tell_ranks(const std::string& why);

  const std::size_t workers_;
  std::mutex mutex_;
  std::map<unsigned, EndpointPtr> present_;  ///< By number.
  std::optional<Error> ended_;
  std::shared_ptr<MemoryDirectory> memory_directory_;
  WorkerDirectory* subscriber_ = nullptr;

  std::shared_ptr<Formation> formation_ = std::make_shared<Formation>();
  std::atomic<bool> is_aborted_{true};
  std::optional<Error> failure_;
  std::optional<std::uint32_t> first_lost_;
  std::map<EndpointPtr, std::uint32_t> ranks_;
  std::set<std::pair<std::uint32_t, std::uint32_t>> linked_;
  ConnectionBroker broker_;
  std::optional<DeadlockDetector> deadlock_detector_;
  std::set<EndpointPtr> paused_;
  std::atomic<bool> has_returned_{false};
};

}  // namespace fallow::client
