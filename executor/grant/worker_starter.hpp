#pragma once

#include "executor/allocator/node_allocator.hpp"
#include "executor/config/settings.hpp"
#include "executor/process/warm_pool.hpp"
#include "fallow/v1/executor.pb.h"

namespace fallow::executor {

/// Turns spare processes into one grant's workers, as its client's start order says.
class WorkerStarter : NonMovable {
 public:
  /// Throws if the order is malformed, or the node cannot or may not follow it. At a site, `gid`
  /// becomes the workers' group.
  WorkerStarter(const v1::HostRequest::Start& start, const Grant& grant, std::uint32_t gid,
                const Settings& settings, Launcher& launcher, WarmPool& warm_pool);

  std::unique_ptr<WorkerProcess> take_process() { return warm_pool_.take(); }
  /// Comes before `load`. If the worker is to be in a sandbox, it sends it there, and returns the
  /// socket on which it asks for layers.
  std::optional<PacketSocket> enter(WorkerProcess& process, unsigned worker);
  /// `code` is -1 for an image.
  void load(WorkerProcess& process, unsigned worker, int code);
  /// Throws if the node does not allow the transport.
  void check_transport(const std::string& transport) const;
  [[nodiscard]] wire::Listen listen_order(unsigned worker, const std::string& transport,
                                          ClientId client) const;
  [[nodiscard]] v1::HostEvent::Listening describe(const WorkerProcess& process, unsigned worker,
                                                  const wire::Listening& report) const;

  void on_filling_cache() { has_filled_cache_ = true; }
  /// A worker has all of its image, or has died.
  void on_prepared();

  [[nodiscard]] std::vector<int> cpus_of(unsigned worker) const;
  [[nodiscard]] const std::string& first_transport() const { return first_transport_; }
  [[nodiscard]] bool is_shared() const { return load_.is_shared; }
  [[nodiscard]] const std::string& secret() const { return load_.secret; }
  /// Empty if the workers have the node's /tmp.
  [[nodiscard]] std::string private_folder() const { return config_.user.private_folders.home; }

 private:
  void plan_private_folders(const v1::HostRequest::Start& start);
  void plan_sandbox(const v1::HostRequest::Start& start);
  [[nodiscard]] std::string address_of(unsigned worker) const;

  const Grant& grant_;
  const Settings& settings_;
  Launcher& launcher_;
  WarmPool& warm_pool_;
  wire::ProcessConfig config_;
  wire::Load load_;
  std::optional<wire::Enter> enter_;
  std::string first_transport_;
  std::shared_ptr<const std::string> private_folder_;  ///< It is wiped once nobody holds it.
  bool has_filled_cache_ = false;
};

}  // namespace fallow::executor
