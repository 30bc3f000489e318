#pragma once

#include <optional>

#include "common/runtime/call.hpp"
#include "common/transport/rendezvous.hpp"

namespace fallow::runtime {

/// The client's end of a channel. One thread uses it at a time, except for `interrupt`.
/// Its methods throw when the channel can carry nothing more; the calls on it then stay out.
class Channel : Pinned {
 public:
  /// Payloads up to this size fit a slot of every geometry, and are not worth passing by reference.
  static constexpr std::size_t kSmall = transport::kGeometries.back().body_bytes();
  static constexpr std::size_t kUnfinished = ~std::size_t{0};

  static std::unique_ptr<Channel> over(transport::AnyLink link,
                                       std::shared_ptr<transport::Arena> arena, Catalog& catalog,
                                       std::string node);
  virtual ~Channel() = default;

  [[nodiscard]] const std::string& node() const { return node_; }
  [[nodiscard]] bool idle() const { return started_ == finished_; }
  /// Whether it has a credit, and so little work ahead that a call would not be stuck behind it.
  [[nodiscard]] bool accepts() const {
    return started_ - finished_ < credits_ && backlog_ < kShortBacklog;
  }

  /// The whole of a small synchronous call on an idle channel, with no bookkeeping. Returns the
  /// reply's size; or, if it is slow or fails, kUnfinished, and then `adopt` must follow.
  virtual std::size_t exchange(std::uint16_t function, ByteView input,
                               ByteSpan output) noexcept = 0;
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
    std::uint64_t number;  ///< Counts the channel's calls from 1, as the worker does.
  };
  /// Takes the last replies, fences the worker, and gives up the calls that are still out.
  virtual std::vector<Orphan> close() = 0;

 protected:
  static constexpr Duration kShortBacklog = 200us;

  Channel(unsigned credits, std::string node) : credits_(credits), node_(std::move(node)) {}

  std::uint64_t started_ = 0;
  std::uint64_t finished_ = 0;
  Duration backlog_{};

 private:
  unsigned credits_;
  std::string node_;
};

}  // namespace fallow::runtime
