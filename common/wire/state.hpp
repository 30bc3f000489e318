#pragma once

#include <fallow/state.h>

#include "common/wire/codec.hpp"
#include "common/wire/limits.hpp"

/// Operations on durable state. A call's go through its client to the agent.
namespace fallow::wire {

/// What Python makes of a value's bytes. The journal stores these.
enum class ValueKind : std::uint8_t { bytes, text, integer, real, pickle };

struct StateReply {
  bool is_true = false;
  std::optional<std::string> value{};
  ValueKind kind = ValueKind::bytes;
  std::int64_t number = 0;
  std::string digest{};  ///< Of the request.
  /// If it is the reply that an earlier try has had, the position after it.
  std::optional<std::uint64_t> replayed_to{};
  ErrorCode error{};  ///< For a worker. The value is then its message.

  void fields(auto& visit) { visit(is_true, value, kind, number, digest, replayed_to, error); }

  static StateReply of(const Error& error) {
    return {.value = error.what(), .error = error.code()};
  }

  /// The order then points into this. Returns its status.
  int fill(fallow_state_order& order) const {
    order.is_true = is_true ? 1 : 0;
    order.value = value ? value->c_str() : nullptr;
    order.size = value ? value->size() : 0;
    order.type = static_cast<int>(kind);
    order.number = number;
    order.error = static_cast<int>(error);
    return error == ErrorCode() ? 0 : FALLOW_BAD_ARGUMENT;
  }
};

struct StateOperation {
  int what = 0;
  std::string state{};
  std::string key{};
  std::optional<std::string> value{};
  ValueKind kind = ValueKind::bytes;
  std::optional<std::string> expected{};
  std::int64_t number = 0;
  Duration timeout{};
  // A call's place in its history, and the replies to its reads since its last write.
  std::uint64_t position = 0;
  std::vector<StateReply> reads{};

  void fields(auto& visit) {
    visit(what, state, key, value, kind, expected, number, timeout, position, reads);
  }

  [[nodiscard]] bool is_write() const { return what >= FALLOW_DETAIL_STATE_UNLOCK; }
  [[nodiscard]] bool may_wait() const {
    return what == FALLOW_DETAIL_STATE_WATCH || what == FALLOW_DETAIL_STATE_LOCK;
  }

  static StateOperation of(const fallow_state_order& order) {
    if (order.state == nullptr || order.key == nullptr)
      fail(ErrorCode::invalid_argument, "a state's name or a key is null");
    const auto copy = [](const void* bytes, std::size_t size) -> std::optional<std::string> {
      if (size > limits::kStateValue)
        fail(ErrorCode::limit_exceeded,
             "a value of {} is past the limit of {}. Keep it in a file, and put the path",
             format_bytes(size), format_bytes(limits::kStateValue));
      if (bytes == nullptr) return {};
      return std::string(static_cast<const char*>(bytes), size);
    };
    const std::chrono::duration<double> timeout(order.timeout);
    return {order.what,
            order.state,
            order.key,
            copy(order.value, order.size),
            static_cast<ValueKind>(order.type),
            copy(order.expected, order.expected_size),
            order.number,
            timeout >= 0s && timeout < kForever ? std::chrono::ceil<Duration>(timeout) : kForever};
  }
};

}  // namespace fallow::wire
