#pragma once

#include <future>
#include <set>

#include "client/lease/connection_broker.hpp"
#include "client/object/object_reader.hpp"
#include "client/object/object_server.hpp"

namespace fallow::client {

/// The client's part in a lease's objects: it holds some, reads others, and arranges the links
/// between all who do. The client itself only ever dials. Thread-safe.
class ObjectDirectory : NonMovable {
 public:
  explicit ObjectDirectory(std::vector<std::string> transports);
  ~ObjectDirectory();

  ObjectStore& store() { return store_; }
  ObjectReader& reader() { return reader_; }

  void add(PeerId peer, const EndpointPtr& worker);
  void remove(PeerId id, const Error& why);
  /// Reads from a paused worker fail with `reclaimed`, also those that have begun.
  void set_paused(PeerId id, bool is_paused);
  void on_signal(PeerId from, const wire::WorkerSignal& signal);
  /// Once its workers have gone: ends the threads that serve them.
  void close();

 private:
  /// Workers of one node share memory, whatever transport the lease has for the rest.
  struct Peer {
    EndpointPtr local;
    EndpointPtr remote;
    std::set<PeerId> readers{};
    bool is_paused = false;
  };

  void cut_off_readers(PeerId id, Peer& holder, const Error& why, bool has_gone);
  void on_request(PeerId from, PeerId holder);
  void on_own_signal(const wire::ClientSignal& signal);
  void dial_to_serve(const wire::Dial& order);

  ObjectStore store_;
  ObjectReader reader_;
  std::atomic<bool> is_closed_{false};

  std::mutex mutex_;
  std::map<PeerId, Peer> peers_;
  ConnectionBroker local_broker_;
  ConnectionBroker remote_broker_;
  std::map<PeerId, std::vector<std::uint64_t>> served_;  ///< The links to each of our readers.
  std::unique_ptr<ObjectServer> server_;
  std::vector<std::future<void>> dials_;
};

}  // namespace fallow::client
