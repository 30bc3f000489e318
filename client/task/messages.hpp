#pragma once

#include <cstring>
#include <fallow/detail/graph.hpp>

#include "client/object/names.hpp"
#include "common/base/mapping.hpp"
#include "common/base/units.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/frame.hpp"

/// What the calls of a graph carry. docs/protocol.md describes the exchanges.
namespace fallow::client::message {

inline constexpr std::size_t kAlignment = 16;

enum class Action : std::uint8_t { run, resume, pull, drop_actor };

/// Begins a call. The payload follows, and then the inputs.
struct alignas(kAlignment) CallHead {
  // As in a WorkOrder.
  static constexpr std::uint8_t kEager = 1;
  static constexpr std::uint8_t kAbove = 2;
  static constexpr std::uint8_t kNeedsRoom = 4;
  static constexpr std::uint8_t kMaySuspend = 8;

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }

  std::uint64_t mark = 0;
  Action action = Action::run;
  detail::TaskKind kind = detail::TaskKind::task;
  std::uint8_t flags = 0;
  std::uint32_t inputs = 0;
  ObjectId object = 0;  ///< The name for its result.
  detail::TaskId task = 0;
  detail::TaskId actor = 0;
  std::uint64_t payload_size = 0;
};

struct alignas(kAlignment) InputHead {
  enum class Form : std::uint32_t {
    value,   ///< Its bytes follow.
    raised,  ///< A binding's exception follows.
    error,   ///< A Refusal follows.
    own_object,
    object,  ///< That `holder` has.
    actor,
  };

  Form form = Form::value;
  PeerId holder = 0;
  std::uint64_t name = 0;  ///< Of the object or the actor.
  std::uint64_t size = 0;
  detail::TaskId task = 0;
};

/// Begins a reply.
struct alignas(kAlignment) ReplyHead {
  enum class Form : std::uint32_t {
    value,       ///< Its bytes follow.
    raised,      ///< A summary of `size` bytes follows, and then a binding's exception.
    stored,      ///< The worker keeps `size` bytes. A Receipt follows.
    unreadable,  ///< It has not started, for want of the input `size`. A Refusal follows.
    declined,    ///< It has not started, since a task that was sent before it is suspended.
    request,     ///< It is suspended. A Request follows.
  };

  Form form = Form::value;
  PeerId holder = 0;
  std::uint64_t size = 0;
};

struct Receipt {
  Bytes budget = 0;
  std::uint64_t digest = 0;

  void fields(auto& visit) { visit(budget, digest); }
};

struct Refusal {
  ErrorCode code = ErrorCode::system;
  std::string message;

  void fields(auto& visit) { visit(code, message); }
};

/// What a task asks of the graph. The payload of the resume that follows is a number.
struct Request {
  enum class Verb : std::uint8_t { submit, put, cancel, status, wait, get, join };

  Verb verb = Verb::submit;
  detail::TaskId task = 0;
  std::vector<detail::TaskId> released{};
  // For a submit. Its payload, or the value that is put, follows the Request.
  detail::TaskKind kind = detail::TaskKind::task;
  bool is_eager = false;
  std::uint16_t function = 0;
  CallOptions options{};
  std::string name{};
  std::vector<detail::TaskId> inputs{};

  void fields(auto& visit) {
    visit(verb, task, released, kind, is_eager, function, options.timeout, options.retries,
          options.repeatable, name, inputs);
  }
};

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline ByteView as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Takes `size` bytes off the front, and the padding after them.
inline ByteView take(ByteView& bytes, std::size_t size) {
  wire::require(size <= bytes.size(), "a task's message that is too short");
  const ByteView taken = bytes.first(size);
  bytes = bytes.subspan(std::min(round_up(size, kAlignment), bytes.size()));
  return taken;
}

template <class Head>
Head take(ByteView& bytes) {
  Head head;
  std::memcpy(static_cast<void*>(&head), take(bytes, sizeof head).data(), sizeof head);
  return head;
}

}  // namespace fallow::client::message
