#pragma once

#include "client/api/settings.hpp"
#include "client/call/progress_thread.hpp"
#include "client/lease/control_loop.hpp"
#include "client/local/private_cluster.hpp"
#include "common/base/fork_guard.hpp"
#include "common/rpc/client.hpp"

namespace fallow::detail {

/// Like make_shared, except that a forked child never destroys the object.
template <class T, class... Args>
std::shared_ptr<T> make_for_this_process(Args&&... args) {
  return {new T(std::forward<Args>(args)...), [fork_guard = ForkGuard()](T* object) {
            if (!fork_guard.is_inherited()) delete object;
          }};
}

/// What a Client and its leases share.
class Connection : NonMovable {
 public:
  explicit Connection(client::Settings settings = client::Settings::find());

  [[nodiscard]] bool is_inherited() const { return fork_guard_.is_inherited(); }
  rpc::Client& rpc() { return *rpc_; }
  client::ControlLoop& control() { return *control_; }
  [[nodiscard]] const std::shared_ptr<client::ProgressThread>& progress_thread() const {
    return progress_thread_;
  }

 private:
  ForkGuard fork_guard_;
  std::shared_ptr<client::PrivateCluster> cluster_;
  std::unique_ptr<rpc::Client> rpc_;
  std::unique_ptr<client::ControlLoop> control_;
  std::shared_ptr<client::ProgressThread> progress_thread_;
};

}  // namespace fallow::detail
