#pragma once

#include <list>

#include "common/base/handle.hpp"
#include "common/base/process.hpp"
#include "common/base/units.hpp"
#include "common/net/packet_socket.hpp"

namespace fallow::client {

/// A manager and executors that last as long as this object, or this process. Their key, config
/// and sockets are not in the file system, so even a SIGKILL leaves nothing behind.
class PrivateCluster : NonMovable {
 public:
  struct Options {
    /// Each node's CPUs. An empty list stands for all of ours.
    std::vector<std::vector<int>> nodes{{}};
    int cores = 0;     ///< On each node. 0 is what it has.
    Bytes memory = 0;  ///< Likewise.
    std::string transport = "auto";
    std::string address{};
    /// Where the manager listens. If it is empty, only this machine can reach it.
    std::string listen{};
    /// If it is empty, the cluster has a key of its own.
    std::string key_file{};
    std::string manager_config = "log_level = 'warning'\n";
  };

  /// Returns once every node has registered.
  explicit PrivateCluster(const Options& options);
  ~PrivateCluster();

  [[nodiscard]] const std::string& manager() const { return manager_; }
  /// A path under which this process can read the key; and one for others of the same user.
  [[nodiscard]] std::string own_key_file() const { return path_of(key_.get()); }
  [[nodiscard]] std::string key_file() const;
  [[nodiscard]] const std::string& key_text() const { return key_text_; }
  /// It is readable once the manager has gone.
  [[nodiscard]] int manager_lifeline() const { return daemons_.front().lifeline.fd(); }
  [[nodiscard]] pid_t manager_pid() const { return daemons_.front().process.pid(); }

 private:
  struct Daemon {
    std::string program;
    PacketSocket lifeline;
    Child process;
  };

  void start(const std::string& program, const std::string& config);
  /// Returns where it listens.
  static std::string await(Daemon& daemon);
  void stop() noexcept;

  std::string manager_;
  std::string key_text_;
  Fd key_;
  std::string given_key_file_;
  std::list<Daemon> daemons_;  ///< The manager comes first.
};

}  // namespace fallow::client
