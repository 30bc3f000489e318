#pragma once

#include "executor/grant/grant_session.hpp"
#include "executor/sandbox/scratch_meter.hpp"

namespace fallow::executor {

/// At a site: holds each worker's temporary files to its share of the disk, and takes all workers
/// back while the disk is nearly full. slurmd may have its spool there.
class ScratchGuard : NonMovable {
 public:
  /// `on_change` runs when the disk has become too full, or has room again.
  ScratchGuard(const Settings& settings, EventLoop& loop, Launcher& launcher,
               const Sessions& sessions, Task on_change);

  /// Call it when workers have come or gone.
  void review();
  /// Empty while there is room.
  [[nodiscard]] const std::string& why_closed() const { return why_closed_; }

 private:
  void on_reading(const ScratchMeter::Reading& reading);
  [[nodiscard]] Bytes floor() const;
  [[nodiscard]] Bytes limit_for(std::size_t cores) const;

  const Settings& settings_;
  Launcher& launcher_;
  const Sessions& sessions_;
  Task on_change_;
  ScratchMeter meter_;
  ScratchMeter::Reading last_;
  /// By worker. Each is set as it starts, so that what others write never fails its call.
  std::map<std::uint64_t, Bytes> limits_;
  std::string why_closed_;
};

}  // namespace fallow::executor
