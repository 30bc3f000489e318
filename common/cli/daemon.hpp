#pragma once

#include <functional>
#include <string>

#include "common/base/config.hpp"
#include "common/base/thread_loop.hpp"
#include "common/cli/service_manager.hpp"

namespace fallow {

/// What the two daemons have in common: their command line, log, reloading and end.
class Daemon : NonMovable {
 public:
  struct Reloading {
    /// The keys that take effect without a restart. One that ends in a dot is a whole table.
    std::vector<std::string> live_keys;
    /// Reads every key, on a thread that may wait for a name service, and returns what the loop
    /// must run to put the live ones into effect.
    std::function<Task(Config&)> read;
  };

  /// Parses the command line and runs `body`, turning what it throws into an exit status.
  static int main(int argc, char** argv, const std::string& name, const std::string& purpose,
                  const std::function<void(Daemon&)>& body);

  Config& config() { return config_; }
  /// Call it when every key has been read. Returns false if the command was only to check them.
  bool finish_config(const std::string& node = "");
  [[nodiscard]] bool has_lifeline() const { return static_cast<bool>(lifeline_); }

  /// Tells whoever started this daemon with a lifeline that it serves, and where.
  void announce_ready(const std::string& address);
  /// The line that `systemctl status` shows.
  void set_status(const std::string& status);
  /// Runs until SIGTERM or SIGINT, or until the lifeline closes. SIGHUP reloads the config.
  /// It ends with `wind_down`, which a slow reload does not hold up.
  void run(EventLoop& loop, const Reloading& reloading, const Task& wind_down = {});
  /// In `wind_down`: says that stopping may take `limit`, and runs `hurry` at a second signal.
  [[nodiscard]] Subscription linger(EventLoop& loop, Duration limit, Task hurry);

  /// Whether the file held anything, when it was last read, that is not in effect.
  [[nodiscard]] bool is_config_stale() const { return is_config_stale_; }

 private:
  Daemon() = default;

  /// Returns the part that is for the loop.
  Task reread(const Reloading& reloading);
  /// Returns whether it is one to stop for.
  bool take_signal();

  std::string name_;
  std::string path_;
  Config config_;  ///< As it was at the start.
  bool is_config_stale_ = false;
  bool only_check_ = false;
  Fd lifeline_;
  Fd signals_;
  bool announced_ = false;
  bool is_stopping_ = false;
  ServiceManager service_manager_;
  std::string status_;
};

}  // namespace fallow
