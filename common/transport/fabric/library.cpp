#include "common/transport/fabric/library.hpp"

#include <dlfcn.h>

#include <csignal>
#include <cstdlib>
#include <map>
#include <vector>

#include "common/base/fail.hpp"
#include "common/base/handle.hpp"
#include "common/transport/registry.hpp"

namespace fallow::transport::fabric {
namespace {

/// libfabric takes its settings from the environment alone, and reads them as it starts. They are
/// taken back afterwards, so that the host program's children (mpirun, say) do not inherit them.
class TemporarySettings : NonMovable {
 public:
  TemporarySettings() {
    // None may be one that both ends must agree on: the client may have started libfabric already.
    // The PSM libraries would install signal handlers.
    add("IPATH_NO_BACKTRACE", "1");
    // The registration cache grants full remote rights, and outlives fi_close.
    add("FI_MR_CACHE_MAX_COUNT", "0");
    // Before Linux 5.13, efa aborts a client that forks.
    add("FI_EFA_FORK_SAFE", "1");
    // The rest only tune, and would hold for the program's MPI too.
    if (dlsym(RTLD_DEFAULT, "MPI_Init") != nullptr) return;
    // An endpoint has one peer; by default ofi_rxm sizes its queues for hundreds.
    add("FI_UNIVERSE_SIZE", "16");
    add("FI_OFI_RXM_MSG_RX_SIZE", "128");
    add("FI_OFI_RXM_CM_PROGRESS_INTERVAL", "100");
  }
  ~TemporarySettings() {
    for (const char* name : added_) unsetenv(name);
  }

 private:
  void add(const char* name, const char* value) {
    if (std::getenv(name) == nullptr && setenv(name, value, 0) == 0) added_.push_back(name);
  }

  std::vector<const char*> added_;
};

/// Puts back the handlers that the libraries behind libfabric replace as they load.
class SavedHandlers : NonMovable {
 public:
  SavedHandlers() {
    for (const int number : {SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT}) {
      sigaction(number, nullptr, &saved_[number]);
    }
  }
  ~SavedHandlers() {
    for (const auto& [number, action] : saved_) sigaction(number, &action, nullptr);
  }

 private:
  std::map<int, struct sigaction> saved_;
};

Library load() {
  const TemporarySettings settings;
  const SavedHandlers handlers;
  void* handle = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
  const std::string problem = handle == nullptr ? dlerror() : "";
  // The relocatable archive has one under this name, for a host that has none.
  if (handle == nullptr) handle = dlopen("libfallow-fabric.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr)
    throw Unavailable(fmt::format("cannot load libfabric: {}", problem), "Install libfabric");
  const auto find = [handle]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (function == nullptr) fail(ErrorCode::no_transport, "libfabric has no {}", name);
  };
  Library result{};
  find(result.getinfo, "fi_getinfo");
  find(result.freeinfo, "fi_freeinfo");
  find(result.dupinfo, "fi_dupinfo");
  find(result.fabric, "fi_fabric");
  find(result.strerror, "fi_strerror");

  // The first query starts the providers.
  fi_info* providers = nullptr;
  if (result.getinfo(kApiVersion, nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &providers) == 0) {
    result.freeinfo(providers);
  }
  return result;
}

}  // namespace

const Library& library() {
  static const Library loaded = load();
  return loaded;
}

}  // namespace fallow::transport::fabric
