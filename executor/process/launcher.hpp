#pragma once

#include <deque>
#include <map>

#include "common/base/event_loop.hpp"
#include "common/net/packet_socket.hpp"
#include "executor/process/launcher_main.hpp"
#include "executor/process/launcher_messages.hpp"

namespace fallow::executor {

/// The executor's end of the process that starts its workers. Forking a process with gRPC's
/// threads in it is not safe, so that one is forked first, and has one thread.
class Launcher : NonMovable {
 public:
  using Listener = std::function<void(const launch::Event&)>;

  /// Construct it before any thread starts.
  Launcher(EventLoop& loop, const LauncherConfig& config);
  /// Returns once every worker is dead.
  ~Launcher();

  [[nodiscard]] const LauncherConfig& config() const { return config_; }
  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Keeps itself, and the workers that it starts until they have cores of their own, to `cpus`.
  void confine(const std::vector<int>& cpus);

  /// Returns the worker's id. The listener hears nothing after `Ended` or `forget`.
  std::uint64_t start(Fd control, Fd output, Listener listener);
  void kill(std::uint64_t id);
  void forget(std::uint64_t id) { listeners_.erase(id); }
  void trim_cache_soon();
  void empty_cache() { send(launch::TrimCache{true}, {}); }

  /// The path of a lease's private folders, which are wiped once nobody holds it.
  std::shared_ptr<const std::string> hold_private_folder(UserId user, const std::string& lease);
  [[nodiscard]] bool is_wiping() const { return wipes_ > 0; }
  void move_wipes(const std::vector<int>& cpus) { send(launch::MoveWipes{cpus}, {}); }
  Task on_wiped;

 private:
  void send(const launch::Order& order, std::vector<Fd> fds);
  void flush();
  void hear();

  EventLoop& loop_;
  const LauncherConfig& config_;
  PacketSocket socket_;
  pid_t pid_ = 0;
  std::vector<int> cpus_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, Listener> listeners_;
  std::map<std::pair<UserId, std::string>, std::weak_ptr<const std::string>> private_folders_;
  std::size_t wipes_ = 0;
  /// The launcher blocks when we do not read, so we must never block when it does not.
  std::deque<Packet> unsent_;
  Subscription retry_;
  Time next_trim_;
  Subscription trim_;
  Subscription watch_;
};

}  // namespace fallow::executor
