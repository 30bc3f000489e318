#include "client/object/object_directory.hpp"

#include "common/base/process.hpp"
#include "common/net/address.hpp"

namespace fallow::client {
namespace {

wire::PeerLost loss_of(PeerId peer, const Error& why) {
  return {peer, why.code(), std::string(why.what()).substr(0, wire::kLongestSignalText)};
}

Error holder_is_paused() { return {ErrorCode::reclaimed, "its holder is paused"}; }

}  // namespace

ObjectDirectory::ObjectDirectory(std::vector<std::string> transports)
    : reader_([this](const wire::WorkerSignal& signal) { on_signal(kClientPeer, signal); }) {
  const auto own = std::make_shared<WorkerEndpoint>(
      "this machine", host_identity(), std::move(transports),
      [this](const wire::ClientSignal& signal) { on_own_signal(signal); });
  peers_[kClientPeer] = {own, own};
}

ObjectDirectory::~ObjectDirectory() { close(); }

void ObjectDirectory::close() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  std::vector<std::future<void>> dials = std::move(dials_);
  lock.unlock();
  dials.clear();
  lock.lock();
  server_.reset();
}

void ObjectDirectory::add(PeerId peer, const EndpointPtr& worker) {
  const auto local = std::make_shared<WorkerEndpoint>(*worker);
  local->transports = {"shm"};
  const auto remote = std::make_shared<WorkerEndpoint>(*worker);
  // Its first use changes the environment, which a thread beside the user's code must not.
  std::erase_if(remote->transports, [&](const std::string& name) {
    return transport::find(name).prepare != nullptr && name != worker->channel;
  });
  const std::lock_guard lock(mutex_);
  peers_[peer] = {local, remote};
}

void ObjectDirectory::remove(PeerId id, const Error& why) {
  const std::lock_guard lock(mutex_);
  Peer peer = std::move(peers_.extract(id).mapped());
  cut_off_readers(id, peer, why, true);
  for (auto& [other_id, other] : peers_) other.readers.erase(id);
  local_broker_.forget(peer.local);
  remote_broker_.forget(peer.remote);
  if (const auto links = served_.extract(id); links && server_) {
    for (const std::uint64_t link_id : links.mapped()) server_->remove(link_id);
  }
}

void ObjectDirectory::set_paused(PeerId id, bool is_paused) {
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_.at(id);
  peer.is_paused = is_paused;
  if (is_paused) cut_off_readers(id, peer, holder_is_paused(), false);
}

void ObjectDirectory::cut_off_readers(PeerId id, Peer& holder, const Error& why, bool has_gone) {
  for (const PeerId reader : std::exchange(holder.readers, {})) {
    if (peers_.contains(reader)) peers_.at(reader).remote->deliver(loss_of(id, why));
  }
  local_broker_.forget_listener(holder.local, has_gone);
  remote_broker_.forget_listener(holder.remote, has_gone);
}

void ObjectDirectory::on_signal(PeerId from, const wire::WorkerSignal& signal) {
  const std::lock_guard lock(mutex_);
  const auto peer = peers_.find(from);
  if (peer == peers_.end()) return;
  if (const auto* request = std::get_if<wire::LinkRequest>(&signal)) {
    if (request->epoch == wire::kReadsObjects) on_request(from, request->other);
    return;
  }
  local_broker_.on_signal(peer->second.local, signal);
  remote_broker_.on_signal(peer->second.remote, signal);
}

void ObjectDirectory::on_request(PeerId from, PeerId holder_id) {
  const Peer& reader = peers_.at(from);
  const auto tell = [to = reader.remote, holder_id](const Error& why) {
    to->deliver(
        loss_of(holder_id, make_error(why.code(), "an object cannot be read, as {}", why.what())));
  };
  const auto found = peers_.find(holder_id);
  if (found == peers_.end()) return tell({ErrorCode::node_lost, "its holder has gone"});
  Peer& holder = found->second;
  if (holder.is_paused) return tell(holder_is_paused());
  holder.readers.insert(from);
  if (holder_id == kClientPeer) {
    remote_broker_.arrange(wire::kServesObjects, {holder.remote, holder_id}, {reader.remote, from},
                           tell);
  } else if (from != kClientPeer && reader.local->node == holder.local->node) {
    local_broker_.arrange(wire::kReadsObjects, {reader.local, from}, {holder.local, holder_id},
                          tell);
  } else {
    remote_broker_.arrange(wire::kReadsObjects, {reader.remote, from}, {holder.remote, holder_id},
                           tell);
  }
}

/// It runs under the lock.
void ObjectDirectory::on_own_signal(const wire::ClientSignal& signal) {
  if (const auto* loss = std::get_if<wire::PeerLost>(&signal)) reader_.on(*loss);
  const auto* order = std::get_if<wire::Dial>(&signal);
  if (order == nullptr || is_closed_) return;
  if (order->match.epoch == wire::kReadsObjects) return reader_.on(*order);
  std::erase_if(dials_, [](const std::future<void>& dial) {
    return dial.wait_for(0s) == std::future_status::ready;
  });
  with_signals_blocked([&] {
    dials_.push_back(std::async(std::launch::async, &ObjectDirectory::dial_to_serve, this, *order));
  });
}

void ObjectDirectory::dial_to_serve(const wire::Dial& order) {
  const PeerId reader = order.match.other;
  const auto check = [&] {
    if (is_closed_ || !peers_.contains(reader)) fail(ErrorCode::node_lost, "the worker has gone");
  };
  try {
    transport::PeerConnection contact = dial_for_objects(order, [&] {
      const std::lock_guard lock(mutex_);
      check();
    });
    const std::lock_guard lock(mutex_);
    check();
    if (!server_) server_ = std::make_unique<ObjectServer>(store_);
    server_->add(order.match.link_id, std::move(contact));
    served_[reader].push_back(order.match.link_id);
  } catch (const std::exception& failure) {
    on_signal(kClientPeer, wire::LinkFailed{order.match.link_id, failure.what()});
  }
}

}  // namespace fallow::client
