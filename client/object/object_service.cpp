#include "client/object/object_service.hpp"

#include "common/base/process.hpp"

namespace fallow::client {
namespace {

transport::SignalingEndpoint counting_in(transport::SignalingEndpoint endpoint,
                                         std::atomic<std::uint32_t>& signals) {
  endpoint.signals = &signals;
  return endpoint;
}

}  // namespace

ObjectService::ObjectService(worker::PeerServices::Diversion diversion, Bytes budget)
    : store_(budget),
      others_signals_(*diversion.endpoint.signals),
      to_others_(std::move(diversion.to_others)),
      signaling_(counting_in(std::move(diversion.endpoint), signals_)),
      reader_([this](const wire::WorkerSignal& signal) { signaling_.send(signal); }) {
  start_thread("fallow-signals", [this] { run(); }).detach();
}

Mapping ObjectService::open(std::optional<PeerId> holder, ObjectId id) {
  if (!holder) {
    if (const Fd file = store_.open(id)) return map_object(file);
    fail(ErrorCode::node_lost, "an object is no longer where it was");
  }
  Mapping copy;
  const Fd file = reader_.read(*holder, id, [&](std::size_t size) {
    copy = Mapping::for_payload(size);
    return copy.bytes().first(size);
  });
  return file ? map_object(file) : std::move(copy);
}

Fd ObjectService::open_shared(const wire::WantObject& want, Bytes size) {
  if (Fd own = store_.open(want.object)) return own;
  signaling_.send(want);
  has_place_.acquire();
  const wire::ObjectAt place = place_;
  Fd file;
  try {
    if (place.is_known && !place.must_pull) {
      file = reader_.read(place.holder, want.object, [](std::size_t /*size*/) -> ByteSpan {
        fail(ErrorCode::no_transport, "its holder is on another machine");
      });
    } else if (place.is_known && size <= store_.budget() && store_.should_keep(size)) {
      pull(place.holder, want.object);
      file = store_.open(want.object);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the call has another way to get it.
  }
  if (place.must_pull) signaling_.send(wire::Pulled{static_cast<bool>(file)});
  return file;
}

void ObjectService::run() {
  for (std::vector<pollfd> fds; !signaling_.is_closed(); fds.clear()) {
    if (!unsent_.empty()) fds.push_back({to_others_.fd(), POLLOUT, 0});
    signaling_.wait(fds, std::min(kForever, time_until(store_.expire_spares())));
    while (const auto signal = signaling_.take()) on(*signal);
    while (auto made = connector_.take()) {
      if (made->match.epoch == wire::kServesObjects) {
        reader_.on_link(made->match.other, std::move(made->contact));
      } else {
        server_.add(made->match.link_id, std::move(made->contact));
      }
    }
    // Nobody reads these between calls, which must not hold up the objects.
    for (; !unsent_.empty() && to_others_.try_send(unsent_.front()) != PacketSocket::Sent::full;
         ++others_signals_)
      unsent_.pop_front();
  }
  to_others_ = {};
}

void ObjectService::on(const wire::ClientSignal& signal) {
  const auto* await = std::get_if<wire::Await>(&signal);
  const auto* dial = std::get_if<wire::Dial>(&signal);
  const auto* forget = std::get_if<wire::Forget>(&signal);
  if (await != nullptr && wire::is_of_objects(await->match.epoch)) {
    links_.insert(await->match.link_id);
    try {
      connector_.await(
          await->match,
          std::make_shared<transport::DialContext>(std::make_shared<transport::Arena>()), {});
    } catch (const std::exception& failure) {
      signaling_.send(wire::LinkFailed{await->match.link_id, failure.what()});
    }
  } else if (dial != nullptr && wire::is_of_objects(dial->match.epoch)) {
    reader_.on(*dial);
  } else if (forget != nullptr && links_.erase(forget->link_id) > 0) {
    connector_.forget(forget->link_id);
    server_.remove(forget->link_id);
  } else if (const auto* loss = std::get_if<wire::PeerLost>(&signal)) {
    reader_.on(*loss);
  } else if (const auto* free = std::get_if<wire::Free>(&signal)) {
    for (const ObjectId id : free->objects) store_.recycle(id);
  } else if (const auto* place = std::get_if<wire::ObjectAt>(&signal)) {
    place_ = *place;
    has_place_.release();
  } else {
    unsent_.push_back(wire::encode(signal));
  }
}

}  // namespace fallow::client
