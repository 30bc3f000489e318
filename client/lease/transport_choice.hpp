#pragma once

#include "client/lease/actions.hpp"
#include "client/lease/lease_spec.hpp"

namespace fallow::client {

/// Whether the transport is not even tried, as neither end has its device. For libfabric's, that
/// saves loading it.
bool is_skipped(const std::string& transport, const LeaseSpec& spec, const v1::NodeContact& node);

/// Which of a lease's transports are worth trying for one node. It learns from each worker.
class TransportChoice {
 public:
  /// Throws if none is.
  TransportChoice(const LeaseSpec& spec, const v1::NodeContact& node);

  /// Moves `worker` on to the best transport that it has not passed over and that is not ruled out.
  /// Returns false if there is none.
  bool choose(WorkerInfo& worker) const;
  void on_connected(const WorkerInfo& worker, Actions& out);
  static Error none_left(const WorkerInfo& worker);

 private:
  const LeaseSpec& spec_;
  std::map<std::string, std::string> ruled_out_;  ///< With the reason for each.
  /// Those for which either end has a device. Only these are missed.
  std::set<std::string> expected_;
};

}  // namespace fallow::client
