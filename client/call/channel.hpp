#pragma once

#include <optional>

#include "client/call/inflight_calls.hpp"
#include "common/transport/rendezvous.hpp"

namespace fallow::runtime {

/// A synchronous call, before it has cost any bookkeeping.
struct Ask {
  std::uint16_t function;
  ByteView input;
  ByteSpan output;
};

/// The client's end of a channel. One thread uses it at a time, except for `interrupt`.
/// Its methods throw when the channel can carry nothing more; the calls on it then stay out.
class Channel : Pinned {
 public:
  /// Payloads up to this size fit a slot of every geometry, and are not worth passing by reference.
  static constexpr std::size_t kSmall = transport::kGeometries.back().body_bytes();
  static constexpr std::size_t kUnfinished = ~std::size_t{0};

  struct Setting {
    std::string node;
    std::shared_ptr<transport::Arena> arena;
    Catalog& catalog;
    Flights::Requeue requeue;
    bool is_shared = false;
  };

  static std::unique_ptr<Channel> over(transport::AnyLink link, Setting setting);
  virtual ~Channel() = default;

  [[nodiscard]] const std::string& node() const { return node_; }
  Flights& flights() { return flights_; }
  [[nodiscard]] bool idle() const { return flights_.empty(); }

  /// The whole of a small synchronous call on an idle channel, with no bookkeeping. Returns the
  /// reply's size; or, if it is slow or fails, kUnfinished, and then `adopt` must follow.
  virtual std::size_t exchange(const Ask& ask) noexcept = 0;
  virtual void adopt(Call& call) = 0;

  virtual void start(Call& call) = 0;
  /// Handles what has arrived, and returns whether anything had.
  virtual bool poll() = 0;
  /// The same, but tries for about a microsecond.
  virtual bool spin() = 0;

  virtual void sleep(Duration timeout) = 0;
  virtual int arm() = 0;
  virtual void interrupt() = 0;

  struct Orphan {
    Call* call;
    std::uint64_t number;
  };
  /// Takes the last replies, fences the worker, and gives up the calls that are still out.
  /// `is_fenced` says that the executor has seen to the fence already.
  virtual std::vector<Orphan> close(bool is_fenced) = 0;

 protected:
  Channel(const transport::Geometry& geometry, Setting setting)
      : flights_(geometry, std::move(setting.arena), setting.catalog, std::move(setting.requeue),
                 setting.is_shared),
        node_(std::move(setting.node)) {}

  Flights flights_;

 private:
  std::string node_;
};

}  // namespace fallow::runtime
