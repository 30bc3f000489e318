#include "client/lease/worker_channels.hpp"

#include "client/call/retry.hpp"

namespace fallow::client {

WorkerChannels::WorkerChannels(const LeaseSpec& spec, std::shared_ptr<transport::Arena> arena,
                               Dispatcher& dispatcher, WorkerDirectory& directory, ThreadPool& pool,
                               Handlers handlers)
    : dispatcher_(dispatcher),
      directory_(directory),
      pool_(pool),
      handlers_(std::move(handlers)),
      context_{std::move(arena), spec.secret, spec.options.workers},
      dialer_(pool, context_, handlers_.on_progress) {}

void WorkerChannels::dial(const action::Dial& order) {
  WorkerHandle& worker = workers_[order.worker];
  worker.link.reset();
  worker.dial = dialer_.dial(order.transport, order.endpoint,
                             [this, &worker, id = order.worker](ErrorOr<transport::AnyLink> link) {
                               if (const auto* why = std::get_if<Error>(&link))
                                 return handlers_.on_dialled(id, why->what());
                               worker.link = std::get<transport::AnyLink>(std::move(link));
                               dialled_.push_back(id);
                               offer_links();
                             });
}

void WorkerChannels::offer_links() {
  while (!dialled_.empty() && dispatcher_.has_free_slot()) {
    const WorkerId id = dialled_.front();
    dialled_.pop_front();
    if (workers_.contains(id) && workers_.at(id).link) handlers_.on_dialled(id, {});
  }
}

void WorkerChannels::add(WorkerEndpoint endpoint) {
  WorkerHandle& worker = workers_.at(endpoint.worker_id);
  endpoint.worker_slot = dispatcher_.add_worker(std::exchange(worker.link, std::nullopt).value(),
                                                context_.arena, endpoint.node, endpoint.worker_id);
  worker.endpoint = std::make_shared<WorkerEndpoint>(std::move(endpoint));
  directory_.add(worker.endpoint);
  if (const auto signal = std::exchange(worker.early_signal, std::nullopt))
    directory_.on_signal(worker.endpoint, *signal);
}

void WorkerChannels::close(WorkerId worker, CloseReason reason) {
  const auto gone = workers_.extract(worker);
  if (gone.empty() || !gone.mapped().endpoint) return;
  if (gone.mapped().paused_at) --paused_;
  // With no word from the node, any call may have.
  if (!reason.calls_started && directory_.has_memory()) reason.last_unrepeatable = UINT64_MAX;
  // First, so that a group call that this ends can tell why.
  directory_.remove(gone.mapped().endpoint, {reason.code, reason.cause});
  pool_.run(
      [this, slot = gone.mapped().endpoint->worker_slot, reason] {
        retire_worker(dispatcher_, slot, reason);
        return true;
      },
      [this](const ErrorOr<bool>& /*outcome*/) {
        --closing_;
        offer_links();
        handlers_.on_progress();
      });
  ++closing_;
}

void WorkerChannels::reserve(WorkerId worker, bool is_reserved) {
  dispatcher_.reserve(workers_.at(worker).endpoint->worker_slot, is_reserved, WorkerSlot::kPaused);
}

void WorkerChannels::pause(WorkerId worker) {
  WorkerHandle& handle = workers_.at(worker);
  if (!std::exchange(handle.paused_at, Clock::now())) ++paused_;
  directory_.set_paused(handle.endpoint, true);
  reserve(worker, true);
}

bool WorkerChannels::resume(WorkerId worker, bool takes_calls) {
  const std::optional<Time> since = std::exchange(workers_.at(worker).paused_at, std::nullopt);
  if (!since) return false;
  --paused_;
  directory_.set_paused(workers_.at(worker).endpoint, false);
  stop_clock(worker, *since, Clock::now());
  if (takes_calls) reserve(worker, false);
  return true;
}

void WorkerChannels::stop_clock(WorkerId worker, Time from, Time until) {
  Time first_pause = from;
  for (const auto& [id, each] : workers_)
    first_pause = std::min(first_pause, each.paused_at.value_or(from));
  for (auto& [id, each] : workers_) {
    if (!each.endpoint) continue;
    const InflightCalls::Oldest oldest = dispatcher_.look_at(each.endpoint->worker_slot);
    // A group's other ranks have waited for it.
    if (id != worker && !oldest.is_of_group) continue;
    Extension& extension = each.extension;
    if (extension.call != oldest.number) extension = {oldest.number};
    if (until <= extension.counted_until) continue;
    // A pause that still lasts will be counted only from `until`, so its earlier part counts now.
    const Time since =
        std::min(from, oldest.is_of_group ? first_pause : each.paused_at.value_or(from));
    extension.time += until - std::max(since, extension.counted_until);
    extension.counted_until = until;
  }
}

PausedWork WorkerChannels::look_at_paused(WorkerId worker) {
  const EndpointPtr& endpoint = workers_.at(worker).endpoint;
  const InflightCalls::Oldest oldest = dispatcher_.look_at(endpoint->worker_slot);
  KeptState kept = directory_.kept_by(endpoint);
  kept.is_awaited |= oldest.number != 0 || dispatcher_.has_queued_calls();
  return {oldest.number,
          oldest.may_repeat && !oldest.is_of_group,
          kept,
          dispatcher_.worker_count() > paused_,
          dispatcher_.has_idle_worker(),
          oldest.number != 0 && oldest.is_of_group};
}

bool WorkerChannels::has_channel(WorkerId worker) const {
  const auto found = workers_.find(worker);
  return found != workers_.end() && found->second.endpoint;
}

void WorkerChannels::on_signal(WorkerId worker, std::string_view data) {
  const auto signal = wire::decode<wire::WorkerSignal>(data);
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return;
  WorkerHandle& handle = found->second;
  if (handle.endpoint) return directory_.on_signal(handle.endpoint, signal);
  if (!handle.early_signal) handle.early_signal = signal;
}

void WorkerChannels::confirm_recall(WorkerId worker, CallRange calls,
                                    std::optional<std::string> batch_results) {
  if (has_channel(worker))
    dispatcher_.confirm_recall(workers_.at(worker).endpoint->worker_slot, calls,
                               std::move(batch_results));
}

WorkerChannels::Overdue WorkerChannels::find_timed_out(Time now) const {
  Overdue overdue;
  for (const auto& [id, worker] : workers_) {
    if (!worker.endpoint) continue;
    InflightCalls::Oldest oldest = dispatcher_.look_at(worker.endpoint->worker_slot);
    if (oldest.timeout == 0s || worker.paused_at || (oldest.is_of_group && paused_ > 0)) continue;
    if (worker.extension.call == oldest.number) oldest.due += worker.extension.time;
    if (oldest.due <= now) overdue.calls.emplace_back(id, oldest);
    if (oldest.due > now) overdue.next = std::min(overdue.next, oldest.due);
  }
  return overdue;
}

std::vector<std::pair<WorkerId, std::uint64_t>> WorkerChannels::find_stalled() {
  std::vector<std::pair<WorkerId, std::uint64_t>> stalled;
  for (auto& [id, worker] : workers_) {
    if (!worker.endpoint) continue;
    const std::uint64_t call = dispatcher_.look_at(worker.endpoint->worker_slot).number;
    if (std::exchange(worker.last_call_seen, call) == call && call != 0)
      stalled.emplace_back(id, call);
  }
  return stalled;
}

}  // namespace fallow::client
