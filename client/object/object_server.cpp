#include "client/object/object_server.hpp"

#include "common/base/process.hpp"
#include "common/wire/codec.hpp"

namespace fallow::client {

ObjectServer::ObjectServer(ObjectStore& store)
    : store_(store), thread_(start_thread("fallow-objects", [this] { loop_.run(); })) {}

ObjectServer::~ObjectServer() {
  loop_.post([this] { loop_.stop(); });
  thread_.join();
}

void ObjectServer::add(std::uint64_t link_id, transport::PeerConnection contact) {
  loop_.post([=, this, held = std::make_shared<transport::PeerConnection>(std::move(contact))] {
    try {
      start(link_id, std::move(*held));
    } catch (const std::exception&) {
      readers_.erase(link_id);  // Its reader finds the link broken.
    }
  });
}

void ObjectServer::remove(std::uint64_t link_id) {
  loop_.post([=, this] { readers_.erase(link_id); });
}

void ObjectServer::start(std::uint64_t link_id, transport::PeerConnection contact) {
  Reader& reader = readers_[link_id];
  if (auto* local = std::get_if<transport::shm::UnixConnection>(&contact)) {
    reader.socket = std::move(local->socket);
    reader.watch = loop_.watch(reader.socket.fd(), [=, this] { answer(link_id); });
    return;
  }
  reader.over_network = memory::SegmentServer::over(std::move(contact), {}, [this](ObjectId id) {
    const Fd file = store_.open(id);
    if (!file) return Mapping();
    return Mapping::shared(file.get(), 0, file_size(file.get()), Mapping::Access::read);
  });
}

void ObjectServer::answer(std::uint64_t link_id) {
  PacketSocket& socket = readers_.at(link_id).socket;
  try {
    if (const auto request = socket.try_receive()) {
      const Fd file = store_.open(wire::decode<ObjectId>(request->data));
      socket.send(request->data, file ? std::vector{file.get()} : std::vector<int>());
    }
    if (!socket.closed()) return;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its reader finds the link broken.
  }
  readers_.erase(link_id);
}

}  // namespace fallow::client
