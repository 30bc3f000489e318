#pragma once

#include <fallow/detail/codec.hpp>
#include <fallow/detail/core.hpp>

namespace fallow {
namespace detail {

template <class T>
T result_of(const CallHandle& call) {
  if constexpr (std::same_as<T, Buffer>) {
    return CallAccess::take_reply(call);
  } else {
    Reader in(CallAccess::reply(call), nullptr);
    if constexpr (!check_result<T>()) {
      in.refuse();
    } else if constexpr (!std::is_void_v<T>) {
      return std::get<0>(take_all<T>(in));
    }
  }
}

}  // namespace detail

/// A typed call. `ready`, `wait_for`, `cancel` and the destructor are those of a Pending.
template <class T>
class Future : public detail::CallHandle {
 public:
  Future() = default;
  /// Not for programs: it takes over a call that the library has started.
  explicit Future(detail::AsyncCall* async_call) : CallHandle(async_call) {}

  /// Waits, and returns the result or throws the call's error. A Buffer can be had once.
  T get() const {  // NOLINT(modernize-use-nodiscard)
    return detail::result_of<T>(*this);
  }
};

namespace detail {

/// A worker may have a copy of each span, and the task would not see its own writes in the other.
template <class... Values>
void check_apart(const Values&... values) {
  if constexpr ((IsWritableSpan<Values>::value || ...) && (int{kIsSpan<Values>} + ...) > 1) {
    struct Range {
      std::uintptr_t begin = 0;
      std::uintptr_t end = 0;
      bool is_writable = false;
    };
    const auto range_of = []<class T>(const T& value) {
      Range range{.is_writable = IsWritableSpan<T>::value};
      if constexpr (kIsSpan<T>) {
        range.begin = reinterpret_cast<std::uintptr_t>(value.data());
        range.end = range.begin + value.size_bytes();
      }
      return range;
    };
    const std::array ranges{range_of(values)...};
    for (const Range& one : ranges) {
      for (const Range& other : ranges) {
        if (one.is_writable && &one != &other &&
            std::max(one.begin, other.begin) < std::min(one.end, other.end))
          throw Error(ErrorCode::invalid_argument,
                      "a writable span overlaps another span of the call. Pass one for both");
      }
    }
  }
}

/// Writes a call's input, on the stack for as long as it is small.
class InputWriter final : public Writer {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only what is written is read.
  explicit InputWriter(const Function& function) : Writer(small_), function_(function) {}

  void lend(std::span<std::byte> bytes, bool is_writable) override {
    std::memset(claim(kRemoteSpanBytes, 8), 0, kRemoteSpanBytes);
    call_input_.borrowed_spans.push_back({bytes, written().size() - kRemoteSpanBytes, is_writable});
  }

  template <class... Values>
  void write(const Values&... values) {
    if constexpr (sizeof...(Values) > 1) check_apart(values...);
    put_all(*this, values...);
    call_input_.bytes = written();
  }

  /// For remote spans that have been written already.
  void add_borrowed_spans(std::span<const BorrowedSpan> borrowed_spans) {
    call_input_.borrowed_spans.insert(call_input_.borrowed_spans.end(), borrowed_spans.begin(),
                                      borrowed_spans.end());
  }
  CallInput& call_input() { return call_input_; }

  void borrow(std::span<const std::byte> bytes) {
    call_input_.bytes = bytes;
    call_input_.is_borrowed = true;
  }

  AsyncCall* start(CallAccess::Start how = CallAccess::Start::or_wait) {
    return CallAccess::start(function_, call_input_, how);
  }

  template <class Result>
  Result call() {
    if constexpr (!std::is_void_v<Result> && !std::same_as<Result, Buffer>) {
      if constexpr (Plain<Result> && sizeof(Result) <= kSmallBytes) {
        if (call_input_.borrowed_spans.empty()) {
          alignas(kAlignment) std::array<std::byte, sizeof(Result)> reply;
          Reader in({reply.data(), function_(call_input_.bytes, reply)}, nullptr);
          return std::get<0>(take_all<Result>(in));
        }
      }
    }
    return Future<Result>(start()).get();
  }

  /// Gives a vector of the ranks' results, unless they are void.
  template <class Result>
  auto call_group() {
    const std::vector<Pending> ranks = CallAccess::call_group(function_, call_input_).all();
    if constexpr (!std::is_void_v<Result>) {
      std::vector<Result> results;
      for (const Pending& rank : ranks) results.push_back(result_of<Result>(rank));
      return results;
    }
  }

 private:
  std::span<std::byte> grow(std::size_t size) override {
    Buffer larger =
        LeaseAccess::buffer(function_, std::max(size + kSmallBytes, 2 * written().size()));
    std::copy_n(written().data(), written().size(), larger.data());
    call_input_.holder = std::move(larger);
    return call_input_.holder;
  }

  alignas(kAlignment) std::byte small_[kSmallBytes];  // NOLINT(modernize-avoid-c-arrays)
  const Function& function_;
  CallInput call_input_;
};

template <class Result>
std::optional<Future<Result>> if_started(AsyncCall* async_call) {
  if (async_call == nullptr) return {};
  return Future<Result>(async_call);
}

}  // namespace detail
}  // namespace fallow
