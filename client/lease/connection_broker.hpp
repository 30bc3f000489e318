#pragma once

#include <map>

#include "client/lease/worker_directory.hpp"

namespace fallow::client {

/// Has one peer listen and another dial, over one transport after another until they meet. It only
/// ever names parties that it is given, which is what keeps a worker to its own lease. Not
/// thread-safe.
class ConnectionBroker {
 public:
  struct End {
    EndpointPtr endpoint;
    std::uint32_t number = 0;  ///< What the other end knows it as.
  };
  /// Runs if no transport will do, and must not use the broker.
  using OnFailure = std::function<void(const Error&)>;

  void arrange(wire::Epoch epoch, const End& dialer, const End& listener, OnFailure on_failure);
  /// Ignores signals about links that it is not setting up.
  void on_signal(const EndpointPtr& from, const wire::WorkerSignal& signal);
  /// Has the other ends close the links that this peer dialled.
  void forget(const EndpointPtr& dialer);
  /// Forgets the links to a peer. Unless it has gone, it closes them.
  void forget_listener(const EndpointPtr& listener, bool has_gone = true);
  void clear() { matches_.clear(); }

 private:
  struct LinkAttempt {
    wire::Epoch epoch;
    End dialer;
    End listener;
    OnFailure on_failure;
    std::size_t way = 0;                            ///< A position in the dialer's transports.
    std::map<std::string, std::string> problems{};  ///< By transport.

    [[nodiscard]] const std::string& transport() const { return dialer.endpoint->transports[way]; }
    [[nodiscard]] std::pair<std::string, std::string> nodes() const {
      return {dialer.endpoint->node, listener.endpoint->node};
    }
  };

  void try_next(LinkAttempt match);
  void on_offer(const LinkAttempt& match, const wire::Offer& offer);

  std::map<std::uint64_t, LinkAttempt> matches_;  ///< By link id.
  /// What has failed between two nodes, where something else has got further.
  std::map<std::pair<std::string, std::string>, std::map<std::string, std::string>> ruled_out_;
};

}  // namespace fallow::client
