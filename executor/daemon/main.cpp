#include "common/base/daemon.hpp"
#include "common/base/log.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/rpc/key.hpp"
#include "common/rpc/target.hpp"
#include "executor/daemon/environment.hpp"
#include "executor/daemon/service.hpp"

namespace fallow::executor {
namespace {

void run(Daemon& daemon) {
  const Settings settings = Settings::read(daemon.config(), node::Topology::discover());
  const auto key = rpc::read_key(settings.key_file);
  if (!daemon.finish_config()) return;
  if (!key) {
    fail(ErrorCode::bad_config,
         "there is no key at {}. Start fallow-manager, which makes one; on another node, copy it",
         quote(settings.key_file));
  }
  raise_file_limit();

  EventLoop loop;
  Launcher launcher(loop, {.arguments = {sibling_program("fallow-worker")},
                           .environment = spare_environment(current_environment()),
                           .own_group = true});
  const rpc::Gate gate(*key);
  rpc::Client manager(settings.manager, {*key, settings.key_file});
  std::unique_ptr<rpc::Server> server;
  Service service(settings, loop, launcher);

  std::string address = settings.address
                            ? settings.address->with_port(static_cast<std::uint16_t>(settings.port))
                            : "unix-abstract:fallow-executor-" + random_hex(12);
  server = rpc::serve(service, {address, gate, loop});
  if (settings.address) address = settings.address->with_port(server->port());
  log::info("lending {} and {} at {}", counted(settings.lent.cores.size(), "core"),
            format_bytes(settings.lent.memory), address);
  if (!settings.address && !rpc::is_local(settings.manager)) {
    log::warning("only clients on this machine can use it: set network.address");
  }
  service.register_with(manager, address, [&daemon] { daemon.announce_ready(); });
  daemon.run(loop);
}

}  // namespace
}  // namespace fallow::executor

int main(int argc, char** argv) {
  return fallow::Daemon::main(argc, argv, "fallow-executor",
                              "Lends this node's cores, and runs the workers of leases on them.",
                              fallow::executor::run);
}
