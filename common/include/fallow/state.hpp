#pragma once

// Durable state, for a client, a lambda or a typed function. In a library it links to nothing.
#include <fallow/state.h>

#include <chrono>
#include <fallow/detail/running.hpp>
#include <fallow/error.hpp>
#include <optional>
#include <string_view>
#include <vector>

namespace fallow {
namespace detail {

using UseState = int (*)(fallow_state_order*);

/// <fallow/client.hpp> specialises it, so that only a client that makes a State needs the library.
template <class Name>
struct StateOfClient {
  static constexpr UseState kUse = nullptr;
};

}  // namespace detail

/// A named set of keys, which the user's agent keeps on disk. Operations are linearizable. Any
/// thread of a client may use it, and in a call the call's own thread.
class State {
 public:
  using Value = std::optional<std::string>;
  using Timeout = std::optional<std::chrono::nanoseconds>;
  class Lock;

  /// A FALLOW_FUNCTION passes its `call`.
  template <std::convertible_to<std::string_view> Name,
            detail::UseState kAsClient = detail::StateOfClient<Name>::kUse>
  explicit State(const Name& name, fallow_call* call = nullptr)
      : name_(std::string_view(name)), call_(call), as_client_(kAsClient) {}

  [[nodiscard]] Value get(const std::string& key) const {
    return value_of(perform(order(FALLOW_DETAIL_STATE_GET, key)));
  }
  void put(const std::string& key, std::string_view value) const {
    fallow_state_order put = order(FALLOW_DETAIL_STATE_PUT, key);
    put.value = value.empty() ? "" : value.data();
    put.size = value.size();
    perform(put);
  }
  /// Returns whether it had a value.
  bool erase(const std::string& key) const {
    return perform(order(FALLOW_DETAIL_STATE_DELETE, key)).is_true != 0;
  }
  [[nodiscard]] bool compare_and_set(const std::string& key, const Value& expected,
                                     const Value& value) const {
    fallow_state_order set = order(FALLOW_DETAIL_STATE_COMPARE_AND_SET, key, expected);
    set.value = value ? value->data() : nullptr;
    set.size = value ? value->size() : 0;
    return perform(set).is_true != 0;
  }
  /// The value is a whole number in decimal digits, or none for 0. Returns the sum.
  std::int64_t add(const std::string& key, std::int64_t amount = 1) const {
    fallow_state_order add = order(FALLOW_DETAIL_STATE_ADD, key);
    add.number = amount;
    return perform(add).number;
  }
  [[nodiscard]] std::vector<std::string> keys(const std::string& prefix = "") const {
    const std::string all = value_of(perform(order(FALLOW_DETAIL_STATE_KEYS, prefix))).value_or("");
    std::vector<std::string> keys;
    for (std::size_t at = 0; at < all.size(); at += keys.back().size() + 1)
      keys.emplace_back(&all[at]);
    return keys;
  }
  /// Returns the value once it is not `known`, or at the timeout.
  [[nodiscard]] Value watch(const std::string& key, const Value& known,
                            Timeout timeout = {}) const {
    return value_of(perform(order(FALLOW_DETAIL_STATE_WATCH, key, known, timeout)));
  }
  /// Throws `timed_out` at the timeout.
  [[nodiscard]] Lock lock(const std::string& key, Timeout timeout = {}) const;

 private:
  static Value value_of(const fallow_state_order& done) {
    if (done.value == nullptr) return {};
    return std::string(static_cast<const char*>(done.value), done.size);
  }

  [[nodiscard]] fallow_state_order order(int what, const std::string& key,
                                         const Value& expected = {}, Timeout timeout = {}) const {
    if ((name_ + key).find('\0') != std::string::npos)
      throw Error(ErrorCode::invalid_argument, "a state's name and its keys must have no NUL");
    fallow_state_order made = fallow_detail_state_order(what, name_.c_str(), key.c_str());
    made.expected = expected ? expected->data() : nullptr;
    made.expected_size = expected ? expected->size() : 0;
    made.timeout =
        timeout ? std::max(std::chrono::duration<double>(*timeout).count(), 0.0) : FALLOW_FOREVER;
    return made;
  }

  fallow_state_order perform(fallow_state_order order) const {
    fallow_call* call = call_ != nullptr ? call_ : detail::Running::call;
    if (call == nullptr && as_client_ == nullptr)
      throw Error(ErrorCode::invalid_argument,
                  "no lambda or typed function is running here. In a FALLOW_FUNCTION, pass `call`; "
                  "in a client, include <fallow/client.hpp>");
    const int status = call != nullptr ? fallow_detail_use_state(call, &order) : as_client_(&order);
    if (status == FALLOW_NODE_TOO_OLD)
      throw Error(ErrorCode::version_mismatch, "state needs native code, and a newer node");
    if (status != 0) throw Error(static_cast<ErrorCode>(order.error), value_of(order).value_or(""));
    return order;
  }

  std::string name_;
  fallow_call* call_;
  detail::UseState as_client_;
};

/// It also ends with its process, or with its call. Should it pass to another meanwhile, the writes
/// of the thread that took it throw `lease_ended`.
class State::Lock {
 public:
  Lock(Lock&& other) noexcept
      : state_(std::move(other.state_)),
        key_(std::move(other.key_)),
        fence_(std::exchange(other.fence_, 0)) {}
  Lock& operator=(Lock&&) = delete;
  ~Lock() {
    try {
      unlock();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it ends with us.
    }
  }

  /// Above that of every earlier holder.
  [[nodiscard]] std::int64_t fence() const { return fence_; }
  /// Unlike the destructor, this throws if the lock had passed to another.
  void unlock() {
    if (fence_ == 0) return;
    fallow_state_order order = state_.order(FALLOW_DETAIL_STATE_UNLOCK, key_);
    order.number = std::exchange(fence_, 0);
    state_.perform(order);
  }

 private:
  friend class State;
  Lock(State state, std::string key, std::int64_t fence)
      : state_(std::move(state)), key_(std::move(key)), fence_(fence) {}

  State state_;
  std::string key_;
  std::int64_t fence_;
};

inline State::Lock State::lock(const std::string& key, Timeout timeout) const {
  const std::int64_t fence = perform(order(FALLOW_DETAIL_STATE_LOCK, key, {}, timeout)).number;
  if (fence == 0) throw Error(ErrorCode::timed_out, "another still holds the lock '" + key + "'");
  return {*this, key, fence};
}

}  // namespace fallow
