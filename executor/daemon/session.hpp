#pragma once

#include "common/base/calendar.hpp"
#include "common/rpc/stream.hpp"
#include "executor/daemon/book.hpp"
#include "executor/daemon/code_cache.hpp"
#include "executor/daemon/settings.hpp"
#include "executor/daemon/spares.hpp"
#include "fallow/v1/executor.pb.h"
#include "fallow/v1/usage.pb.h"

namespace fallow::executor {

/// What every session uses.
struct Facilities {
  const Settings& settings;
  const Premises& premises;
  EventLoop& loop;
  Spares& spares;
  CodeCache& cache;
};

/// An admitted grant: its client's stream, its code and its workers.
class Session : Pinned {
 public:
  /// `on_over` runs from the loop, once the session has ended and its last worker is dead.
  Session(const Facilities& facilities, const Grant& grant, rpc::StreamPtr<v1::HostEvent> stream,
          Task on_over);

  /// At a site, `gid` becomes the workers' group.
  void start(const v1::HostRequest::Start& start, std::uint32_t gid);
  void on_request(const v1::HostRequest& request);
  /// Kills the workers. The client hears `why` once they are dead.
  void end(const std::optional<Error>& why);

  /// What the grant has used so far.
  [[nodiscard]] v1::GrantUsage usage() const;

 private:
  /// Whatever a step throws ends this session, and nothing else.
  void guarded(const Task& step);
  void watch_time_limit();
  void stop_worker(const v1::HostRequest::Call& call);
  void recall(const v1::Calls& calls);
  void obey(const v1::HostRequest& request);
  void on_code_change();
  void start_worker(std::uint32_t index, const std::string& transport);
  [[nodiscard]] wire::Listen way_in(const std::string& transport) const;
  [[nodiscard]] std::vector<int> cpus_of(std::uint32_t index) const;
  std::unique_ptr<WorkerProcess>& worker_at(std::uint32_t index);

  void tell(std::uint32_t index, const wire::LoadFailed& failure);
  void tell(std::uint32_t index, const wire::Listening& listening);
  void on_output(std::uint32_t index, const std::string& lines);
  void on_exit(std::uint32_t index, const WorkerProcess::Exit& exit);
  void finish_if_empty();

  const Facilities& facilities_;
  const Grant& grant_;
  rpc::StreamPtr<v1::HostEvent> stream_;
  Task on_over_;
  Time began_ = Clock::now();
  std::int64_t began_unix_ms_ = unix_milliseconds();
  std::string digest_;
  wire::WatchedPage::Work work_of_dead_;
  wire::Role role_;
  wire::Load load_;
  std::string first_transport_;
  std::unique_ptr<CodeCache::Claim> code_;
  std::vector<std::unique_ptr<WorkerProcess>> workers_;
  bool is_ending_ = false;
  std::optional<Error> why_ended_;
  Subscription timer_;  ///< The time limit, and then the end.
};

}  // namespace fallow::executor
