#pragma once

#include <functional>
#include <string>

#include "common/base/config.hpp"
#include "common/base/event_loop.hpp"

namespace fallow {

/// What the two daemons have in common: their command line, log and end.
class Daemon : Pinned {
 public:
  /// Parses the command line and runs `body`, turning what it throws into an exit status.
  static int main(int argc, char** argv, const std::string& name, const std::string& purpose,
                  const std::function<void(Daemon&)>& body);

  Config& config() { return config_; }
  /// Call it when every key has been read. Returns false if the command was only to check them.
  bool finish_config();
  [[nodiscard]] bool has_lifeline() const { return static_cast<bool>(lifeline_); }

  /// Tells whoever started this daemon with a lifeline that it serves, and where.
  void announce_ready(const std::string& address);
  /// Runs until SIGTERM or SIGINT, or until the lifeline closes.
  void run(EventLoop& loop);

 private:
  Daemon() = default;

  std::string name_;
  Config config_;
  bool only_check_ = false;
  Fd lifeline_;
  bool announced_ = false;
};

}  // namespace fallow
