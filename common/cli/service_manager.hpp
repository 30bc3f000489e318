#pragma once

#include <string>

namespace fallow {

/// systemd, or whatever else has started this process and listens as sd_notify(3) describes. The
/// protocol is one datagram, for which libsystemd is not worth a dependency.
class ServiceManager {
 public:
  /// Takes its address out of the environment, so that no child inherits it.
  ServiceManager();

  /// Sends lines such as "READY=1". With nobody to hear, it does nothing.
  void tell(const std::string& lines) const;

 private:
  std::string address_;
};

}  // namespace fallow
