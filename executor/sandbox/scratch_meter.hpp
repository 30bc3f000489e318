#pragma once

#include <map>

#include "common/base/thread_loop.hpp"
#include "common/base/units.hpp"

namespace fallow::executor {

/// Watches the disk that has the scratch folders, from a thread of its own. Few file systems have
/// quotas for a folder, so it looks often, and adds up the files whenever the disk has filled.
class ScratchMeter : NonMovable {
 public:
  struct Worker {
    std::string folder;
    std::string leases_folder;  ///< Its workers are charged equal parts of it.
    pid_t pid = 0;
  };
  struct Reading {
    Bytes capacity = 0;
    Bytes free = 0;
    bool lacks_inodes = false;
    std::map<std::uint64_t, Bytes> used{};  ///< By worker.
  };
  using Workers = std::map<std::uint64_t, Worker>;

  /// `on_reading` runs from `loop`, whenever much has changed.
  ScratchMeter(std::string base, EventLoop& loop, std::function<void(const Reading&)> on_reading);
  ~ScratchMeter();

  /// It must not be called once the thread may be stuck on the disk, which is after the start.
  [[nodiscard]] Reading read_disk() const;
  void watch(Workers workers);

 private:
  void look();

  std::string base_;
  std::shared_ptr<Mailbox> mailbox_;
  std::shared_ptr<std::function<void(const Reading&)>> on_reading_;
  // The thread's.
  Workers workers_;
  Reading last_;
  Time last_count_;
  Subscription next_look_;
  ThreadLoop thread_{"fallow-scratch"};
};

}  // namespace fallow::executor
