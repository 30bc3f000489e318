#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "common/cli/daemon.hpp"
#include "common/rpc/key.hpp"
#include "common/rpc/target.hpp"
#include "manager/service/service.hpp"

namespace fallow::manager {
namespace {

void run(Daemon& daemon) {
  Settings settings = Settings::read(daemon.config());
  auto key = rpc::read_key(settings.access.key_file);
  if (!daemon.finish_config()) return;

  if (!key && rpc::make_key(settings.access.key_file)) {
    log::info("made the key {}: every executor needs a copy", quote(settings.access.key_file));
  }
  if (!key) key = rpc::read_key(settings.access.key_file);
  if (!key)
    fail(ErrorCode::bad_config, "key file {} is a link to nothing",
         quote(settings.access.key_file));
  raise_file_limit();

  rpc::Authenticator authenticator(settings.access, *key);
  EventLoop loop;
  const rpc::BindAddress bind_address = rpc::find_bind_address(settings.listen);
  if (!bind_address.remark.empty()) log::warning("{}", bind_address.remark);
  std::unique_ptr<WebService> web_service;
  std::unique_ptr<rpc::Server> server;
  Service service(settings, loop);
  server =
      rpc::serve(service, service.admin(),
                 {bind_address.target, authenticator, loop, settings.heartbeat_timeout, 8 * kMiB});
  if (!settings.web.listen.empty()) {
    web_service = std::make_unique<WebService>(settings.web, authenticator, loop, [&] {
      Status status = service.status();
      status.is_config_stale = daemon.is_config_stale();
      return status;
    });
    log::info("page and metrics: {}", web_service->url());
  }
  const bool chose_port = settings.listen.ends_with(":0");
  const std::string address = chose_port ? settings.listen.substr(0, settings.listen.size() - 1) +
                                               std::to_string(server->port())
                                         : settings.listen;
  service.start(rpc::reachable_form(address), web_service.get());
  log::info("listening: FALLOW_MANAGER={}", address);
  daemon.announce_ready(address);
  daemon.set_status("listening at " + address);

  const auto reload = [&](Config& config) -> Task {
    return [&, fresh = Settings::read(config)] {
      settings.adopt(fresh);
      authenticator.update(settings.access);
      if (web_service) web_service->update(settings.web);
      service.reconsider();
    };
  };
  daemon.run(loop, {Settings::live_keys(), reload});
}

}  // namespace
}  // namespace fallow::manager

int main(int argc, char** argv) {
  return fallow::Daemon::main(argc, argv, "fallow-manager",
                              "Tracks a cluster's idle cores and memory, and grants leases.",
                              fallow::manager::run);
}
