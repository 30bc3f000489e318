#include "common/base/daemon.hpp"
#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/rpc/key.hpp"
#include "common/rpc/target.hpp"
#include "manager/service/service.hpp"

namespace fallow::manager {
namespace {

void run(Daemon& daemon) {
  const Settings settings = Settings::read(daemon.config());
  auto key = rpc::read_key(settings.key_file);
  if (!daemon.finish_config()) return;

  if (!key && rpc::make_key(settings.key_file)) {
    log::info("made the key {}: executors and clients need a copy", quote(settings.key_file));
  }
  if (!key) key = rpc::read_key(settings.key_file);
  if (!key)
    fail(ErrorCode::bad_config, "key file {} is a link to nothing", quote(settings.key_file));
  raise_file_limit();

  const rpc::Gate gate(*key);
  EventLoop loop;
  std::unique_ptr<rpc::Server> server;
  Service service(settings, loop);
  server = rpc::serve(service, {settings.listen, gate, loop});
  const bool chose_port = settings.listen.ends_with(":0");
  log::info("listening: FALLOW_MANAGER={}",
            chose_port ? settings.listen.substr(0, settings.listen.size() - 1) +
                             std::to_string(server->port())
                       : settings.listen);
  if (!rpc::is_local(settings.listen)) {
    log::warning("the key crosses the network unencrypted: use only a network that you trust");
  }
  daemon.announce_ready();
  daemon.run(loop);
}

}  // namespace
}  // namespace fallow::manager

int main(int argc, char** argv) {
  return fallow::Daemon::main(argc, argv, "fallow-manager",
                              "Tracks a cluster's idle cores and memory, and grants leases.",
                              fallow::manager::run);
}
