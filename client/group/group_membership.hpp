#pragma once

#include "client/group/deadlock_detector.hpp"
#include "client/memory/memory_directory.hpp"

namespace fallow::client {

/// A lease's workers as a group: who has which rank, the links between them, and the memory that
/// they may reach. Thread-safe.
class Roster final : public Registry {
 public:
  /// The ranks stay the same, with their links, until a call fails or a member goes.
  struct Formation {
    wire::Epoch epoch = 0;
    std::vector<PartyPtr> ranks;
  };

  explicit Roster(std::size_t workers) : workers_(workers) {}

  /// For the next group call. Null while a worker is missing; throws once the lease has ended.
  std::shared_ptr<const Formation> form();
  [[nodiscard]] std::size_t count_present();
  /// A rank has ended its part of the call well.
  void note_return() { has_returned_ = true; }
  /// Makes every rank's operations fail.
  void disband();
  [[nodiscard]] bool is_disbanded() const { return is_disbanded_; }
  /// What has befallen the formation, other than a call that failed.
  std::optional<Error> mishap();

  void attach(std::shared_ptr<Depot> depot);

  void arrive(const PartyPtr& worker) override;
  void leave(const PartyPtr& worker, const Error& why) override;
  void hear(const PartyPtr& worker, const wire::WorkerNote& note) override;
  bool has_memory() override {
    const std::lock_guard lock(mutex_);
    return depot_ != nullptr;
  }
  void end(const Error& why) override;

 private:
  void on_wish(std::uint32_t rank, std::uint32_t other);
  void on_mishap(const Error& why);
  void tell_ranks(const std::string& why);

  const std::size_t workers_;
  std::mutex mutex_;
  std::map<unsigned, PartyPtr> present_;  ///< By number.
  std::optional<Error> ended_;
  std::shared_ptr<Depot> depot_;

  std::shared_ptr<Formation> formation_ = std::make_shared<Formation>();
  std::atomic<bool> is_disbanded_{true};
  std::optional<Error> mishap_;
  std::map<PartyPtr, std::uint32_t> ranks_;
  std::set<std::pair<std::uint32_t, std::uint32_t>> linked_;
  Matchmaker matchmaker_;
  std::optional<Vigil> vigil_;
  std::atomic<bool> has_returned_{false};
};

}  // namespace fallow::client
