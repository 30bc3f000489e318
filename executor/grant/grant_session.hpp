#pragma once

#include "common/base/datetime.hpp"
#include "common/rpc/stream.hpp"
#include "executor/allocator/node_allocator.hpp"
#include "executor/cache/code_cache.hpp"
#include "executor/cache/layer_fetcher.hpp"
#include "executor/config/settings.hpp"
#include "executor/process/warm_pool.hpp"
#include "executor/service/node_metrics.hpp"
#include "fallow/v1/executor.pb.h"

namespace fallow::executor {

/// What every session uses.
struct Facilities {
  const Settings& settings;
  Launcher& launcher;
  EventLoop& loop;
  WarmPool& warm_pool;
  CodeCache& cache;
  NodeMetrics& node_metrics;
};

/// An admitted grant: its client's stream, its code and its workers.
class GrantSession : NonMovable {
 public:
  /// Each runs from the loop.
  struct Handlers {
    /// A reclaimed worker is dead. The allocator must free its cores.
    std::function<void(unsigned worker)> on_reclaimed;
    Task on_stuck;
    /// The session has ended, and its last worker is dead.
    Task on_over;
    /// A worker has been given its role, or has said its pid.
    Task on_worker;
  };

  GrantSession(const Facilities& facilities, const Grant& grant,
               rpc::StreamPtr<v1::HostEvent> stream, Handlers handlers);

  /// At a site, `gid` becomes the workers' group.
  void start(const v1::HostRequest::Start& start, std::uint32_t gid);
  void on_request(const v1::HostRequest& request);
  /// Kills the workers. The client hears `why` once they are dead.
  void end(const std::optional<Error>& why);

  // In reclaim.cpp.
  /// Takes a worker's cores back for good. A running call has `grace` to finish.
  void reclaim(unsigned worker, const std::string& why, Duration grace);
  void reclaim_all(const std::string& why, Duration grace);
  /// The workers that are being reclaimed, and are not dead yet.
  [[nodiscard]] std::vector<unsigned> leaving() const;
  [[nodiscard]] std::vector<WorkerProcess*> stuck_workers() const;

  // In guests.cpp.
  /// Throws unless the lease is shared, this is its secret, and the node has room.
  void check_guest(const std::string& secret,
                   const std::map<std::uint64_t, GrantSession*>& on_node) const;
  /// Returns the guest's number.
  std::uint32_t seat_guest(rpc::StreamPtr<v1::HostEvent> stream);
  void on_guest_request(std::uint32_t guest, const v1::HostRequest& request);
  /// The guest's stream ends once no worker runs a call of its.
  void see_off(std::uint32_t guest);
  [[nodiscard]] UserId user() const { return grant_.user; }

  [[nodiscard]] std::vector<WorkerProcess*> workers() const;
  [[nodiscard]] std::size_t cores_per_worker() const { return grant_.cores_per_worker(); }
  /// Empty if its workers have the node's /tmp.
  [[nodiscard]] const std::string& private_folder() const {
    return role_.user.private_folders.home;
  }
  [[nodiscard]] bool is_about_to_end() const {
    return (is_ending_ || grant_.held_workers() == 0) && workers().empty();
  }

  /// What the grant has used so far.
  [[nodiscard]] v1::GrantUsage usage() const;

 private:
  struct Departure {
    std::string why;
    Time grace_ends{};
    bool is_told = false;  ///< The client has heard.
    Subscription soon{};
  };

  struct Guest {
    rpc::StreamPtr<v1::HostEvent> stream;
    Subscription leaving{};
    std::optional<Error> why_leaving{};
  };
  /// A shared worker listens for one client at a time, and for its owner first.
  struct Door {
    std::map<std::uint32_t, std::string> wishes;  ///< Each waiting guest's transport.
    std::optional<std::uint32_t> turn = 0;
    std::string transport;  ///< Of the turn.
    std::map<std::uint32_t, std::string> seated;
    Subscription timeout;
  };

  /// Whatever a step throws ends this session, and nothing else.
  void guarded(const Task& step);
  void watch_time_limit();
  void note(v1::Incident::Kind kind, const std::string& detail) const;
  // These are for a guest's channels, or with 0 for the owner's.
  void send(std::uint32_t guest, v1::HostEvent event);
  void obey_about_calls(std::uint32_t guest, const v1::HostRequest& request);
  void stop_worker(std::uint32_t guest, const v1::HostRequest::Call& call);
  void recall(std::uint32_t guest, const v1::Calls& calls);

  void handle(const v1::HostRequest& request);
  void on_code_change();
  void start_worker(std::uint32_t index, const std::string& transport);
  [[nodiscard]] wire::Listen way_in(const std::string& transport) const;
  [[nodiscard]] std::vector<int> cpus_of(std::uint32_t index) const;
  std::unique_ptr<WorkerProcess>& worker_at(std::uint32_t index);

  void tell(std::uint32_t index, const wire::LoadFailed& failure);
  void tell(std::uint32_t index, const wire::Listening& listening);
  void on_output(std::uint32_t index, OutputPipes::Piece piece);
  void record_exit(std::uint32_t index, const WorkerProcess::Exit& exit);
  void on_note(std::uint32_t index, const std::string& note);
  void on_exit(std::uint32_t index, const WorkerProcess::Exit& exit);
  void finish_if_empty();

  // In guests.cpp.
  void tell(std::uint32_t index, const wire::ClientConnected& seated);
  void tell(std::uint32_t index, const wire::Abandoned& abandoned);
  void wish(std::uint32_t guest, const v1::HostRequest::Way& way);
  void end_turn(std::uint32_t index, std::uint32_t guest);
  void call_next(std::uint32_t index);
  void watch_leaving(std::uint32_t guest, Time grace_ends);
  /// Tells each guest of a worker's end, with its own count of calls.
  void tell_guests(std::uint32_t index, const WorkerProcess* worker, const v1::HostEvent& event);
  void close_guests();

  // In containment.cpp.
  void plan_entry(const v1::HostRequest::Start& start);
  void plan_private_folders(const v1::HostRequest::Start& start);
  void contain(std::uint32_t index);
  void hand_over(const v1::LayerPiece& piece);

  // In reclaim.cpp.
  /// `worker` is null if it had not been started.
  void tell_of_reclaim(std::uint32_t index, const WorkerProcess* worker);
  void on_stuck(std::uint32_t index);
  void vacate(std::uint32_t index, const WorkerProcess* worker);

  const Facilities& facilities_;
  const Grant& grant_;
  rpc::StreamPtr<v1::HostEvent> stream_;
  Handlers handlers_;
  Time began_ = Clock::now();
  std::int64_t began_unix_ms_ = unix_milliseconds();
  std::string digest_;
  wire::WatchedPage::Work work_of_dead_;
  std::shared_ptr<const std::string> private_folder_;
  Bytes shared_memory_of_dead_ = 0;
  wire::ProcessConfig role_;
  wire::Load load_;
  std::string first_transport_;
  std::unique_ptr<CodeCache::Claim> code_;  ///< An image has none.
  std::optional<wire::Enter> enter_;
  std::map<std::uint32_t, std::unique_ptr<LayerFetcher>> porters_;
  bool has_filled_cache_ = false;
  std::vector<std::unique_ptr<WorkerProcess>> workers_;
  std::map<std::uint32_t, Guest> guests_;
  std::uint32_t last_guest_ = 0;
  std::map<std::uint32_t, Door> doors_;       ///< By worker.
  std::map<unsigned, Departure> departures_;  ///< They stay when the worker has gone.
  Duration held_by_reclaimed_{};
  /// Deaths that count as crashes only once the client has asked for a new worker.
  std::map<std::uint32_t, Task> unconfirmed_crashes_;
  bool is_ending_ = false;
  std::optional<Error> why_ended_;
  Subscription timer_;  ///< The time limit, and then the end.
};

/// By grant.
using Sessions = std::map<std::uint64_t, GrantSession*>;

}  // namespace fallow::executor
