#pragma once

#include <optional>

#include "client/call/inflight_calls.hpp"
#include "client/call/worker_lifetimes.hpp"
#include "common/transport/registry.hpp"

namespace fallow::client {

/// A synchronous call, before it has cost any bookkeeping.
struct SyncCall {
  std::uint16_t function;
  ByteView input;
  ByteSpan output;
};

/// The client's end of a channel. One thread uses it at a time, except for `interrupt`.
/// Its methods throw when the channel can carry nothing more; the calls on it then stay out.
class Channel : NonMovable {
 public:
  /// Payloads up to this size fit a slot of every ring layout, and are not worth passing by
  /// reference.
  static constexpr std::size_t kSmall = transport::kRingLayouts.back().body_bytes();
  static constexpr std::size_t kUnfinished = ~std::size_t{0};

  struct Setting {
    std::string node;
    std::shared_ptr<transport::Arena> arena;
    FunctionTable& function_table;
    InflightCalls::Requeue requeue;
    bool is_shared = false;
    std::shared_ptr<WorkerLifetimes> lifetimes = std::make_shared<WorkerLifetimes>();
  };

  static std::unique_ptr<Channel> over(transport::AnyLink link, Setting setting);
  virtual ~Channel() = default;

  [[nodiscard]] const std::string& node() const { return node_; }
  InflightCalls& inflight() { return inflight_; }
  [[nodiscard]] bool idle() const { return inflight_.empty(); }

  /// Whether `exchange` takes it. That is at least kSmall, and more where a payload is copied
  /// anyway.
  [[nodiscard]] bool can_exchange(const SyncCall& sync_call) const {
    return std::max(sync_call.input.size(), sync_call.output.size()) <= largest_exchange_;
  }
  /// The whole of a small synchronous call on an idle channel, with no bookkeeping. Returns the
  /// reply's size; or, if it is slow or fails, kUnfinished, and then `adopt` must follow.
  virtual std::size_t exchange(const SyncCall& sync_call) noexcept = 0;
  virtual void adopt(Call& call) = 0;

  virtual void start(Call& call) = 0;
  /// Asks a shared worker whether it is free. The channel is idle before, and once it has answered.
  virtual void probe() = 0;
  /// The answer to the last probe.
  [[nodiscard]] bool is_promised() const { return is_promised_; }
  /// Handles what has arrived, and returns whether anything had.
  virtual bool poll() = 0;
  /// The same, but tries for about a microsecond.
  virtual bool spin() = 0;

  virtual void sleep(Duration timeout) = 0;
  virtual int arm() = 0;
  virtual void interrupt() = 0;

  struct Unfinished {
    Call* call;
    std::uint64_t number;
  };
  /// Takes the last replies, fences the worker, and gives up the calls that are still out.
  /// `is_fenced` says that the executor has seen to the fence already.
  virtual std::vector<Unfinished> close(bool is_fenced) = 0;

 protected:
  Channel(const transport::RingLayout& layout, Setting setting, std::size_t largest_exchange)
      : inflight_(layout, std::move(setting.arena), setting.function_table,
                  std::move(setting.requeue), setting.is_shared),
        lifetimes_(std::move(setting.lifetimes)),
        node_(std::move(setting.node)),
        largest_exchange_(largest_exchange) {}

  InflightCalls inflight_;
  bool is_promised_ = false;
  std::shared_ptr<WorkerLifetimes> lifetimes_;

 private:
  std::string node_;
  std::size_t largest_exchange_;
};

}  // namespace fallow::client
