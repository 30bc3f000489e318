#include "common/cli/service_manager.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>

#include "common/base/fd.hpp"
#include "common/base/process.hpp"

namespace fallow {

ServiceManager::ServiceManager() : address_(environment_variable("NOTIFY_SOCKET").value_or("")) {
  unsetenv("NOTIFY_SOCKET");
  if (address_.starts_with('@')) address_[0] = '\0';
}

void ServiceManager::tell(const std::string& lines) const {
  sockaddr_un to{.sun_family = AF_UNIX, .sun_path = {}};
  if (address_.empty() || address_.size() > sizeof to.sun_path) return;
  address_.copy(to.sun_path, address_.size());
  const Fd fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  // It waits for room, but not for ever: a lost READY would have systemd kill us.
  const timeval limit{.tv_sec = 5, .tv_usec = 0};
  setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  sendto(fd.get(), lines.data(), lines.size(), MSG_NOSIGNAL, reinterpret_cast<sockaddr*>(&to),
         static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + address_.size()));
}

}  // namespace fallow
