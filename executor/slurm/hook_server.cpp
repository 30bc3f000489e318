#include "executor/slurm/hook_server.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/wire/codec.hpp"

namespace fallow::executor {
namespace {

void write_discovery_file(const std::string& path, hook::DiscoveryFile plate) {
  const std::string draft = path + ".new";
  const Fd file(
      check_system(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600),
                   "write " + quote(draft)));
  write_all(file.get(), wire::encode(hook::DiscoveryFileFile(std::move(plate))), draft);
  fchmod(file.get(), 0644);  // A health check need not be root.
  check_system(rename(draft.c_str(), path.c_str()), "write " + quote(path));
}

}  // namespace

HookServer::HookServer(const std::string& folder, const std::string& node,
                       hook::DiscoveryFile plate, EventLoop& loop, Handler handler)
    : socket_path_(hook::socket_path(folder, node)),
      discovery_file_path_(hook::discovery_file_path(folder, node)),
      claim_("unix:" + socket_path_, true),
      loop_(loop),
      handler_(std::move(handler)) {
  // Root kills what the discovery file names.
  struct stat status{};
  if (stat(folder.c_str(), &status) == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    fail(ErrorCode::bad_config, "others can write to {}. Choose another slurm.hook_folder",
         quote(folder));
  unlink(socket_path_.c_str());
  const mode_t mask = umask(0177);
  listener_ = PacketSocket::listen(socket_path_);
  umask(mask);
  write_discovery_file(discovery_file_path_, std::move(plate));
  watch_ = loop_.watch(listener_.get(), [this] { hear(); });
}

HookServer::~HookServer() {
  unlink(discovery_file_path_.c_str());
  unlink(socket_path_.c_str());
}

void HookServer::hear() {
  while (Fd fd{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    Caller& caller = callers_.emplace_back(Caller{PacketSocket(std::move(fd))});
    caller.watch = loop_.watch(caller.socket.fd(), [this] { hear(); });
  }
  std::erase_if(callers_, [this](Caller& caller) {
    try {
      const auto packet = caller.socket.try_receive();
      if (!packet) return caller.socket.closed();
      caller.watch = {};
      handler_(wire::decode<hook::Call>(packet->data), std::move(caller.socket));
    } catch (const Error& error) {
      log::warning("a hook's call failed: {}", error.what());
    }
    return true;
  });
}

}  // namespace fallow::executor
