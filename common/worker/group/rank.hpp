#pragma once

#include "common/transport/peer_connector.hpp"
#include "common/worker/group/collectives.hpp"

namespace fallow::group {

/// A worker as a member of one group, with its links to the others. It lasts from one group call to
/// the next, until one fails. After it has thrown it must be destroyed. Not thread-safe.
class Rank : NonMovable {
 public:
  /// A group of one needs no connector.
  Rank(const MessageEngine::Setting& setting, transport::PeerConnector* connector);
  ~Rank();

  /// A send, a receive or a collective.
  void perform(fallow_order& order);
  /// Waits until every rank's function has returned. Throws if that leaves anything undone.
  void finish();

  // Signals from the client, and new links.
  void on(const wire::Await& order);
  void on(const wire::Dial& order);
  void on(const wire::Forget& order);
  void on(const wire::Abort& order) { engine_.abort({order.code, order.message}); }
  void on(transport::PeerConnector::Established made);

 private:
  [[nodiscard]] Envelope envelope_of(const fallow_order& order, bool is_send) const;
  void await(fallow_order& order);
  void hand_over(Request& request, fallow_order& order);
  [[noreturn]] void explain_leftovers(std::int64_t count);

  transport::SignalingChannel* signaling_;
  transport::PeerConnector* connector_;
  transport::PeerConnector::Context context_;
  MessageEngine engine_;
  CollectiveChannel collectives_;
  std::map<std::uint64_t, std::uint32_t> ranks_by_link_;
};

}  // namespace fallow::group
