#pragma once

#include "client/lease/control_loop.hpp"
#include "client/lease/lease_state.hpp"
#include "client/lease/worker_output.hpp"
#include "common/rpc/client.hpp"

namespace fallow::client {

/// One grant's stream to its executor. It uploads the code and prints the workers' output, and
/// passes every other event on.
class GrantClient : NonMovable {
 public:
  struct Handlers {
    std::function<void(const v1::HostEvent&)> on_event;
    std::function<void(const Error&)> on_failure;
    /// May destroy it.
    std::function<void(const std::optional<Error>&)> on_end;
    /// As LeaseState::worker_at.
    std::function<WorkerId(std::uint32_t index)> worker_at;
  };

  GrantClient(const LeaseSpec& spec, const action::OpenGrant& grant, ControlLoop& control,
              rpc::Client& rpc, Handlers handlers);

  void send(v1::HostRequest request) { stream_->send(std::move(request)); }
  void close();

  [[nodiscard]] const v1::NodeContact& node() const { return node_; }
  /// A worker's place in the lease.
  [[nodiscard]] unsigned number_of(std::uint32_t index) const { return first_number_ + index; }

 private:
  void on_event(const v1::HostEvent& event);
  void send_code(std::size_t offset);
  void send_piece(v1::LayerPiece piece);
  void print(const v1::HostEvent::Output& output);

  const LeaseSpec& spec_;
  v1::NodeContact node_;
  unsigned first_number_;
  ControlLoop& control_;
  Handlers handlers_;
  /// Shared, since the thread for output holds it weakly.
  std::shared_ptr<rpc::Stream<v1::HostRequest>> stream_;
  std::shared_ptr<WorkerOutput> printer_ = std::make_shared<WorkerOutput>();
  Subscription upload_;
};

}  // namespace fallow::client
