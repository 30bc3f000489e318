#pragma once

#include <fallow/client.hpp>
#include <mutex>

#include "client/lib/connection.hpp"
#include "client/lib/plan.hpp"
#include "common/runtime/dispatcher.hpp"

namespace fallow::client {
class Keeper;
}

namespace fallow::detail {

/// What a Lease, its Functions and their calls share. After a release it only refuses calls.
class LeaseState : Pinned {
 public:
  LeaseState(client::Plan plan, const std::shared_ptr<Connection>& connection);
  ~LeaseState();

  runtime::Dispatcher& dispatcher() { return dispatcher_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  std::uint16_t find_function(std::string_view name);
  Buffer buffer(std::size_t size) { return to_buffer(arena_->allocate(size), size); }
  static Buffer to_buffer(transport::Block block, std::size_t size);

  /// A forked child's copy must leave the calls and the workers alone.
  [[nodiscard]] bool is_inherited() const { return lineage_.is_inherited(); }

  std::vector<WorkerInfo> workers();
  Duration time_left();
  void extend(Duration more);
  /// Calls with this timeout may follow.
  void expect_timeout(Duration timeout);
  void release() noexcept;

 private:
  runtime::Dispatcher::Petitions petitions();

  std::string id_;
  std::string code_name_;
  Lineage lineage_;
  std::shared_ptr<transport::Arena> arena_ = std::make_shared<transport::Arena>();
  std::unique_ptr<EventLoop> loop_ = std::make_unique<EventLoop>();
  /// Set before any worker can be complained of, and used on the keeper's thread alone.
  std::atomic<client::Keeper*> listener_{nullptr};
  runtime::Dispatcher dispatcher_;
  std::mutex keeper_mutex_;
  std::unique_ptr<client::Keeper> keeper_;
};

}  // namespace fallow::detail
