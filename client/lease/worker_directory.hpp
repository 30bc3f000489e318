#pragma once

#include <functional>
#include <memory>

#include "common/base/handle.hpp"
#include "common/wire/signaling.hpp"

namespace fallow::client {

/// One end of a link that may be arranged: a worker, a store, or this process.
struct WorkerEndpoint {
  std::string node;
  std::string host;                     ///< Equal for those that can share memory.
  std::vector<std::string> transports;  ///< Best first.
  /// Any thread may call it, and it does not block.
  std::function<void(const wire::ClientSignal&)> deliver{};
  // Of a worker.
  std::uint64_t worker_id = 0;
  std::size_t worker_slot = 0;
  unsigned number = 0;    ///< Its place in the lease: by grant, and then as in the grant.
  std::string channel{};  ///< The transport of its calls.
};
using EndpointPtr = std::shared_ptr<const WorkerEndpoint>;

/// What a worker keeps between calls.
struct KeptState {
  bool has_recomputable = false;
  bool has_irreplaceable = false;
  bool is_awaited = false;  ///< Some work waits for it, or for any worker.
};

/// Whom a lease's control loop tells of its workers, and of what they say. It may not block.
class WorkerDirectory : NonMovable {
 public:
  virtual ~WorkerDirectory() = default;

  virtual void add(const EndpointPtr& worker) = 0;
  virtual void remove(const EndpointPtr& worker, const Error& why) = 0;
  virtual void on_signal(const EndpointPtr& worker, const wire::WorkerSignal& signal) = 0;
  virtual void set_paused(const EndpointPtr& /*worker*/, bool /*is_paused*/) {}
  virtual KeptState kept_by(const EndpointPtr& /*worker*/) { return {}; }
  /// Of one that is paused: what others wait for is to be made again.
  virtual void drop_awaited_objects(const EndpointPtr& /*worker*/) {}
  /// The site will take its memory back.
  virtual void warn(Time /*when*/) {}
  /// Whether its workers may have had leased memory.
  virtual bool has_memory() { return false; }
  /// The lease has ended. The first reason stands.
  virtual void end(const Error& why) = 0;
};

}  // namespace fallow::client
