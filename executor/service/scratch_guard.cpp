#include "executor/service/scratch_guard.hpp"

#include "common/base/log.hpp"

namespace fallow::executor {

ScratchGuard::ScratchGuard(const Settings& settings, EventLoop& loop, Launcher& launcher,
                           const Sessions& sessions, Task on_change)
    : settings_(settings),
      launcher_(launcher),
      sessions_(sessions),
      on_change_(std::move(on_change)),
      meter_(launcher.config().scratch.base(), loop,
             [this](const ScratchMeter::Reading& reading) { on_reading(reading); }),
      last_(meter_.read_disk()) {}

Bytes ScratchGuard::floor() const {
  const Bytes given = settings_.scratch_floor;
  return given != 0 ? given : std::min(last_.capacity / 5, 2 * kGiB);
}

Bytes ScratchGuard::limit_for(std::size_t cores) const {
  if (settings_.scratch_per_core != 0) return settings_.scratch_per_core * cores;
  Bytes room = last_.free;
  for (const auto& [worker, used] : last_.used) room += used;
  return (room - std::min(room, floor())) / settings_.lent.cores.size() * cores;
}

void ScratchGuard::review() {
  ScratchMeter::Workers workers;
  std::map<std::uint64_t, Bytes> limits;
  for (const auto& [grant, session] : sessions_) {
    for (const WorkerProcess* worker : session->workers()) {
      const std::uint64_t id = worker->id();
      workers[id] = {launcher_.config().scratch.path_for(id), session->private_folder(),
                     worker->pid()};
      limits[id] = limits_.contains(id)
                       ? limits_.at(id)
                       : limit_for(std::max<std::size_t>(session->grant().cores_per_worker(), 1));
    }
  }
  limits_ = std::move(limits);
  meter_.watch(std::move(workers));
}

void ScratchGuard::on_reading(const ScratchMeter::Reading& reading) {
  last_ = reading;
  const bool is_full = reading.free < floor() || reading.lacks_inodes;
  for (const auto& [grant, session] : sessions_) {
    for (WorkerProcess* worker : session->workers()) {
      const auto used = reading.used.find(worker->id());
      if (used != reading.used.end() && used->second > limits_.at(worker->id()))
        worker->stop_for_scratch(limits_.at(worker->id()));
    }
  }
  // The others stay if the files of those that are over their limits make room enough.
  Bytes freed = 0;
  for (const auto& [worker, used] : reading.used) {
    if (limits_.contains(worker) && used > limits_.at(worker)) freed += used;
  }
  const bool is_being_freed =
      !reading.lacks_inodes && (reading.free + freed >= floor() || launcher_.is_wiping());
  if (is_full && !is_being_freed) {
    launcher_.empty_cache();
    for (const auto& [grant, session] : sessions_)
      session->reclaim_all("the node's scratch disk is nearly full", 0s);
  }
  if (is_full == !why_closed_.empty()) return;
  why_closed_ = is_full ? fmt::format("its scratch disk has less than {} free, or few inodes",
                                      format_bytes(floor()))
                        : "";
  is_full ? log::warning("lending nothing: {}", why_closed_)
          : log::info("the scratch disk has room again");
  on_change_();
}

}  // namespace fallow::executor
