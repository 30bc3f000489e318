// The part of a GrantSession that gives workers' cores back to the site.
#include "common/base/log.hpp"
#include "executor/grant/grant_session.hpp"

namespace fallow::executor {

void GrantSession::reclaim(unsigned worker, const std::string& why, Duration grace) {
  const Time grace_ends = Clock::now() + grace;
  const auto [departure, is_new] = departures_.try_emplace(worker, Departure{why, grace_ends});
  if (!is_new && departure->second.grace_ends <= grace_ends) return;
  departure->second.grace_ends = grace_ends;
  if (grant_.is_memory() && !is_ending_) {
    v1::HostEvent event;
    event.mutable_notice()->set_reason(departure->second.why);
    event.mutable_notice()->set_in_ns(static_cast<std::uint64_t>(grace.count()));
    stream_->send(std::move(event));
  }
  if (workers_.at(worker)) {
    workers_[worker]->reclaim(grace, facilities_.settings.death_deadline);
  } else if (is_new) {
    departure->second.soon = facilities_.loop.after(0s, [=, this] { vacate(worker, nullptr); });
  }
}

void GrantSession::reclaim_all(const std::string& why, Duration grace) {
  for (unsigned worker = 0; worker < grant_.workers; ++worker) reclaim(worker, why, grace);
}

std::vector<unsigned> GrantSession::leaving() const {
  std::vector<unsigned> found;
  for (const auto& [worker, departure] : departures_) {
    if (!grant_.reclaimed.contains(worker)) found.push_back(worker);
  }
  return found;
}

std::vector<WorkerProcess*> GrantSession::stuck_workers() const {
  std::vector<WorkerProcess*> found;
  for (const auto& [worker, departure] : departures_) {
    if (workers_[worker] && workers_[worker]->is_stuck()) found.push_back(workers_[worker].get());
  }
  return found;
}

void GrantSession::tell_of_reclaim(std::uint32_t index, const WorkerProcess* worker) {
  Departure& departure = departures_.at(index);
  if (is_ending_ || std::exchange(departure.is_told, true)) return;
  v1::HostEvent event;
  event.mutable_reclaimed()->set_worker(index);
  event.mutable_reclaimed()->set_reason(departure.why);
  event.mutable_reclaimed()->set_calls_started(worker != nullptr ? worker->calls_started() : 0);
  if (worker != nullptr)
    event.mutable_reclaimed()->set_last_unrepeatable(worker->page_of(0).last_unrepeatable());
  tell_guests(index, worker, event);
  stream_->send(std::move(event));
}

/// It can never run its own code again, so its calls need not wait for it.
void GrantSession::on_stuck(std::uint32_t index) {
  const std::string what = fmt::format(
      "worker {} was killed, and will not die. It may be waiting for a file system or a device",
      workers_[index]->pid());
  log::error({.lease = grant_.lease}, "lease {} of uid {}: {}", grant_.lease, grant_.user, what);
  note(v1::Incident::WORKER_STUCK, what);
  tell_of_reclaim(index, workers_[index].get());
  handlers_.on_stuck();
}

void GrantSession::vacate(std::uint32_t index, const WorkerProcess* worker) {
  const std::string why = departures_.at(index).why;
  log::info({.lease = grant_.lease}, "lease {}: reclaimed a worker, as {}", grant_.lease, why);
  note(v1::Incident::RECLAIMED, why);
  held_by_reclaimed_ += Clock::now() - began_;
  // The manager hears first, so the client's new request is not counted beside the old worker.
  handlers_.on_reclaimed(index);
  tell_of_reclaim(index, worker);
  if (grant_.held_workers() == 0) end(Error(ErrorCode::reclaimed, "it was reclaimed, as " + why));
}

}  // namespace fallow::executor
