#pragma once

// Checkpoints of a lambda, a typed function or an actor. Header only: it links to nothing.
// Where no call is running, none is ever due, saved or found.
#include <fallow/detail/codec.hpp>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

namespace fallow {
namespace detail {

inline void perform_checkpoint_order(fallow_order& order) {
  if (Running::call == nullptr || fallow_detail_perform(Running::call, &order) == 0) return;
  const fallow_order why = fallow_detail_ask(Running::call, FALLOW_DETAIL_WHY);
  throw Error(why.in != nullptr ? static_cast<ErrorCode>(why.tag) : ErrorCode::invalid_argument,
              why.in != nullptr ? static_cast<const char*>(why.in) : "the checkpoint has failed");
}

/// The same in each copy of a program.
template <class T>
std::uint64_t tag_of_type() {
  return std::hash<std::string_view>()(__PRETTY_FUNCTION__);
}

template <class T>
void save_checkpoint(const T& value) {
  const std::string bytes = encode([&](Writer& out) { put_all(out, tag_of_type<T>(), value); });
  fallow_order order =
      fallow_detail_order(FALLOW_DETAIL_CHECKPOINT, bytes.data(), nullptr, bytes.size(), 0, 0);
  order.number = tag_of_type<T>();
  perform_checkpoint_order(order);
}

/// Marks the call of an actor's method. The actor's checkpoint is saved only as that ends, since
/// the method may change its state further.
struct __attribute__((visibility("default"))) RunningMethod {
  explicit RunningMethod(std::span<const std::byte> new_object) : object(new_object) {
    current = this;
  }
  RunningMethod(const RunningMethod&) = delete;
  RunningMethod& operator=(const RunningMethod&) = delete;
  ~RunningMethod() { current = nullptr; }

  std::span<const std::byte> object;
  std::function<void()> save{};

  /// Null once the method has called `restore`: its checkpoints are then its own.
  static inline thread_local RunningMethod* current = nullptr;
};

}  // namespace detail

/// Whether a checkpoint is due, or the worker is about to end. It takes nanoseconds.
inline bool should_checkpoint() {
  fallow_order order =
      fallow_detail_order(FALLOW_DETAIL_SHOULD_CHECKPOINT, nullptr, nullptr, 0, 0, 0);
  detail::perform_checkpoint_order(order);
  return order.peer != 0;
}

/// Saves a value of the type that `restore` was asked for. In an actor's method, saves the object
/// or a member of it, as it is when the method ends.
template <class T>
void checkpoint(const T& value) {
  static_assert(detail::check_result<T>());
  if (detail::Running::call == nullptr) return;
  detail::RunningMethod* method = detail::RunningMethod::current;
  if (method == nullptr) return detail::save_checkpoint(value);
  const auto place = reinterpret_cast<std::uintptr_t>(std::addressof(value)) -
                     reinterpret_cast<std::uintptr_t>(method->object.data());
  if (place >= method->object.size())
    throw Error(ErrorCode::invalid_argument,
                "an actor's checkpoint is saved when its method ends, so it cannot be a local "
                "value. Pass the object itself, or one member that has all of its state");
  method->save = [&value] {
    should_checkpoint();  // Its cost is counted from here.
    detail::save_checkpoint(value);
  };
}

/// What an earlier try of this call has saved last, if anything.
template <class T>
std::optional<T> restore() {
  static_assert(detail::check_result<T>());
  detail::RunningMethod::current = nullptr;
  fallow_order order =
      fallow_detail_order(FALLOW_DETAIL_FIND_CHECKPOINT, nullptr, nullptr, 0, 0, 0);
  order.number = detail::tag_of_type<T>();
  detail::perform_checkpoint_order(order);
  if (order.count == 0) return {};
  std::vector<std::byte> bytes(order.count);
  order = fallow_detail_order(FALLOW_DETAIL_RESTORE, nullptr, bytes.data(), bytes.size(), 0, 0);
  detail::perform_checkpoint_order(order);
  detail::Reader in(bytes, nullptr);
  if (detail::take<std::uint64_t>(in) != detail::tag_of_type<T>())
    throw Error(ErrorCode::invalid_argument,
                "the checkpoint has another type than `restore` asks for. Give both the same");
  return detail::take<T>(in);
}

template <class T>
T restore(T fallback) {
  std::optional<T> saved = restore<T>();
  return saved ? std::move(*saved) : std::move(fallback);
}

}  // namespace fallow
