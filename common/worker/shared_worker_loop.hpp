#pragma once

#include <list>
#include <mutex>

#include "common/worker/server.hpp"

namespace fallow::worker {

/// The loop of a worker whose lease is shared: it takes a call from each channel in turn.
class SharedWorkerLoop : NonMovable {
 public:
  /// `on_abandoned` hears of a guest that has stopped answering, and whose channel is given up.
  SharedWorkerLoop(ServeContext service, std::function<void(std::uint32_t guest)> on_abandoned)
      : service_(std::move(service)), on_abandoned_(std::move(on_abandoned)) {}

  /// Any thread may call it. A guest's calls are counted in its own `page`; the owner has none.
  void admit(transport::AnyLink link, Mapping page, std::uint32_t guest);
  /// Throws if a channel breaks and the executor does not say that its client has left.
  [[noreturn]] void run();

 private:
  struct Client {
    Mapping page;
    std::unique_ptr<ServerChannel> channel;
    std::uint32_t guest;
    std::uint64_t calls_seen = 0;  ///< `calls_run_` at its last turn.
    std::exception_ptr failure{};
    Time failed_at{};
  };

  void update_clients();
  /// Returns whether `action` did for any client.
  template <class Action>
  bool for_each_client(const Action& action);
  bool take_turn(Client& client);
  bool has_call_besides(std::uint32_t guest);
  void sleep(Duration most);

  const ServeContext service_;
  std::function<void(std::uint32_t)> on_abandoned_;
  std::list<Client> clients_;
  std::uint64_t calls_run_ = 0;
  std::mutex mutex_;
  std::list<Client> arrivals_;
  std::atomic<bool> has_arrivals_{false};
  EventFd doorbell_;
  std::vector<pollfd> bells_;
};

}  // namespace fallow::worker
