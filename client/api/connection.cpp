#include "client/api/connection.hpp"

#include "common/base/fail.hpp"
#include "common/rpc/certificates.hpp"
#include "common/rpc/key.hpp"

namespace fallow::detail {
namespace {

/// One for the process: two would lend the same cores.
std::shared_ptr<client::PrivateCluster> share_private_cluster() {
  static std::mutex mutex;
  static std::weak_ptr<client::PrivateCluster> running;
  const std::lock_guard lock(mutex);
  auto cluster = running.lock();
  if (!cluster) {
    notice("no manager is configured (FALLOW_MANAGER), so a private cluster runs on this machine");
    running = cluster = std::make_shared<client::PrivateCluster>(client::PrivateCluster::Options());
  }
  return cluster;
}

rpc::Credentials credentials_from(const client::Settings& settings) {
  if (!settings.key_text.empty())
    return {.key = rpc::parse_key(settings.key_text, settings.key_file), .file = settings.key_file};
  if (settings.certificate.empty())
    return {.key = rpc::read_key(settings.key_file).value_or(""), .file = settings.key_file};
  return {.certificate = rpc::read_authority(settings.certificate),
          .file = settings.certificate,
          .munge_socket = settings.munge_socket};
}

}  // namespace

Connection::Connection(client::Settings settings) {
  // gRPC's threads are not there, and it would wait for them.
  static const ForkGuard kFirstUse;
  if (kFirstUse.is_inherited()) {
    fail(ErrorCode::invalid_argument,
         "a child that was forked after its parent had used Fallow cannot use it. Fork first, or "
         "have the child exec a program (in Python, use the start method 'spawn')");
  }
  fill_standard_streams();
  progress_thread_ = std::make_shared<client::ProgressThread>();
  if (settings.manager.empty()) {
    if (!settings.private_cluster) {
      fail(ErrorCode::bad_config,
           "no manager is configured, and client.toml forbids a private cluster. Set "
           "FALLOW_MANAGER");
    }
    cluster_ = share_private_cluster();
    settings.manager = cluster_->manager();
    settings.key_file = cluster_->own_key_file();
    settings.certificate.clear();
    settings.key_text.clear();
  }
  rpc_ = std::make_unique<rpc::Client>(settings.manager, credentials_from(settings),
                                       settings.heartbeat_timeout);
  control_ = std::make_unique<client::ControlLoop>();
}

}  // namespace fallow::detail
