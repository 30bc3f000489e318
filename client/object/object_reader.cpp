#include "client/object/object_reader.hpp"

namespace fallow::client {
namespace {

using transport::LinkBroken;

/// How long the client may take to learn that a holder has died.
constexpr Duration kLossKnownWithin = 5s;
constexpr Duration kLookEvery = 20ms;
/// A link uses no slot but its window, so it gets the small ones of a large lease.
constexpr int kAsManyChannels = 1024;

}  // namespace

transport::PeerConnection dial_for_objects(const wire::Dial& order,
                                           const std::function<void()>& check) {
  transport::DialContext context{std::make_shared<transport::Arena>(), order.offer.secret,
                                 kAsManyChannels};
  const transport::Attempt attempt([&] {
    check();
    return false;
  });
  return dial_peer(order.match.transport, order.offer.endpoint, context, EventFd().get(), attempt);
}

std::shared_ptr<ObjectReader::Holder> ObjectReader::find(PeerId peer, bool adds) {
  if (!adds && !holders_.contains(peer)) return std::make_shared<Holder>();
  std::shared_ptr<Holder>& holder = holders_[peer];
  if (!holder) holder = std::make_shared<Holder>();
  return holder;
}

void ObjectReader::on(const wire::Dial& order) {
  const std::lock_guard lock(mutex_);
  find(order.match.other, false)->dial = order;
  has_news_.notify_all();
}

void ObjectReader::on_link(PeerId holder, transport::PeerConnection contact) {
  const std::lock_guard lock(mutex_);
  find(holder, false)->contact = std::move(contact);
  has_news_.notify_all();
}

void ObjectReader::on(const wire::PeerLost& loss) {
  const std::lock_guard lock(mutex_);
  find(loss.peer, false)->loss = Error(loss.code, loss.message);
  holders_.erase(loss.peer);
  has_news_.notify_all();
}

void ObjectReader::check(const Holder& holder) {
  const std::lock_guard lock(mutex_);
  if (holder.loss) throw Error(holder.loss->code(), holder.loss->what());
}

Fd ObjectReader::read(PeerId peer, ObjectId id, const MakeRoom& make_room) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Holder> holder = find(peer, true);
  lock.unlock();
  const std::lock_guard use(holder->use);
  try {
    check(*holder);
    if (!holder->local && !holder->remote) open(peer, *holder);
    return transfer(*holder, id, make_room);
  } catch (const LinkBroken&) {
    holder->local.reset();
    holder->remote.reset();
    // The client must hear of a death first, or it would blame the link.
    lock.lock();
    has_news_.wait_for(lock, kLossKnownWithin, [&] { return holder->loss.has_value(); });
    throw;
  } catch (...) {
    holder->local.reset();
    holder->remote.reset();
    throw;
  }
}

void ObjectReader::copy(PeerId holder, ObjectId id, ObjectStore& store) {
  ObjectStore::Draft draft;
  const Fd file = read(holder, id, [&](std::size_t size) {
    draft = store.draft(size);
    return draft.memory.bytes();
  });
  if (file) return store.add(id, map_object(file).bytes());
  const std::size_t size = draft.memory.size();
  store.add(id, std::move(draft), size);
}

void ObjectReader::open(PeerId peer, Holder& holder) {
  transport::PeerConnection contact = connect(peer, holder);
  if (auto* local = std::get_if<transport::shm::UnixConnection>(&contact)) {
    holder.local = std::move(local->socket);
    return;
  }
  holder.remote =
      memory::SegmentAccessor::over(std::move(contact), 0, nullptr, [&] { check(holder); });
}

/// The client offers one transport after another, and reports the holder lost if none will do.
transport::PeerConnection ObjectReader::connect(PeerId peer, Holder& holder) {
  for (send_(wire::LinkRequest{wire::kReadsObjects, peer});; check(holder)) {
    std::unique_lock lock(mutex_);
    has_news_.wait(lock, [&] { return holder.dial || holder.contact || holder.loss; });
    if (holder.contact) return std::exchange(holder.contact, std::nullopt).value();
    const std::optional<wire::Dial> order = std::exchange(holder.dial, {});
    lock.unlock();
    try {
      if (order) return dial_for_objects(*order, [&] { check(holder); });
    } catch (const Error& failure) {
      send_(wire::LinkFailed{order->match.link_id,
                             std::string(failure.what()).substr(0, wire::kLongestSignalText)});
    }
  }
}

Fd ObjectReader::transfer(Holder& holder, ObjectId id, const MakeRoom& make_room) {
  if (holder.local) {
    std::optional<Packet> answer;
    for (holder.local->send(wire::encode(id)); !answer; check(holder)) {
      answer = holder.local->receive(Clock::now() + kLookEvery);
      if (!answer && holder.local->closed()) throw LinkBroken("the holder of an object has gone");
    }
    if (!answer->fds.empty()) return std::move(answer->fds.front());
  } else if (const std::size_t size = holder.remote->select(id)) {
    holder.remote->read(0, make_room(size));
    holder.remote->select(0);  // So that the holder can free it.
    return {};
  }
  fail(ErrorCode::node_lost, "an object is no longer where it was");
}

}  // namespace fallow::client
