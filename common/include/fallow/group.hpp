#pragma once

// A function's group and its attached memory, in C++. Header only: it links to nothing.
#if __cplusplus < 202002L
#error "fallow: this header needs C++20. Compile with -std=c++20"
#endif

#include <cstdint>
#include <fallow/detail/operands.hpp>
#include <utility>

namespace fallow {

/// A send or a receive that has begun. Its destructor waits for it.
class Request {
 public:
  Request() = default;
  Request(Request&& other) noexcept { *this = std::move(other); }
  Request& operator=(Request&& other) noexcept {
    std::swap(call_, other.call_);
    std::swap(request_, other.request_);
    std::swap(status_, other.status_);
    return *this;
  }
  ~Request() {
    if (request_ == 0) return;
    // An exception is on its way out, and what the request waits for may never come.
    if (std::uncaught_exceptions() > 0)
      fallow_detail_ask(call_, FALLOW_DETAIL_QUIT);
    else
      fallow_wait(call_, &request_, nullptr);
  }

  fallow_status wait() {
    if (request_ != 0) detail::check(call_, fallow_wait(call_, &request_, &status_));
    return status_;
  }
  /// Whether `wait` would return at once.
  [[nodiscard]] bool ready() {
    if (request_ != 0) detail::check(call_, fallow_test(call_, &request_, &status_));
    return request_ == 0;
  }

 private:
  friend class Group;

  fallow_call* call_ = nullptr;
  fallow_request request_ = 0;
  fallow_status status_{FALLOW_NOBODY, 0, 0};
};

/// The ranks of the running call, as <fallow/function.h> has them. Failures throw a fallow::Error.
///
/// Data is a plain value, or a contiguous range of them. An operator is FALLOW_SUM or its like, or
/// anything associative that can be called as `op(lower, higher)`.
class Group {
 public:
  /// In a lambda or a typed function.
  Group() : call_(detail::running_call()) {}
  explicit Group(fallow_call* call) : call_(call) {}

  [[nodiscard]] int rank() const { return fallow_rank(call_); }
  [[nodiscard]] int size() const { return fallow_group_size(call_); }

  void send(const auto& data, int to, int tag = 0) const {
    const auto in = detail::readable(data);
    check(fallow_send(call_, in.data(), in.size(), to, tag));
  }
  fallow_status recv(auto&& data, int from = FALLOW_ANY, int tag = FALLOW_ANY) const {
    const auto out = detail::writable(data);
    fallow_status status{};
    check(fallow_recv(call_, out.data(), out.size(), from, tag, &status));
    return status;
  }
  template <detail::Lasting Data>
  [[nodiscard]] Request isend(Data&& data, int to, int tag = 0) const {
    const auto in = detail::readable(data);
    Request request;
    check(fallow_isend(request.call_ = call_, in.data(), in.size(), to, tag, &request.request_));
    return request;
  }
  template <detail::Lasting Data>
  [[nodiscard]] Request irecv(Data&& data, int from = FALLOW_ANY, int tag = FALLOW_ANY) const {
    const auto out = detail::writable(data);
    Request request;
    check(
        fallow_irecv(request.call_ = call_, out.data(), out.size(), from, tag, &request.request_));
    return request;
  }
  void exchange(const auto& in, int to, auto&& out, int from, int tag = 0) const {
    const auto sent = detail::readable(in);
    const auto room = detail::writable(out);
    check(
        fallow_exchange(call_, sent.data(), sent.size(), to, room.data(), room.size(), from, tag));
  }

  void barrier() const { check(fallow_barrier(call_)); }
  void broadcast(auto&& data, int root = 0) const {
    const auto bytes = detail::writable(data);
    check(fallow_broadcast(call_, bytes.data(), bytes.size(), root));
  }
  /// Only the root's `in` is used.
  void scatter(const auto& in, auto&& out, int root = 0) const {
    const auto all = detail::readable(in);
    const auto own = detail::writable(out);
    if (rank() == root) check_shares(all.size(), own.size());
    check(fallow_scatter(call_, all.data(), own.data(), own.size(), root));
  }
  /// Only the root's `out` is used.
  void gather(const auto& in, auto&& out, int root = 0) const {
    const auto own = detail::readable(in);
    const auto all = detail::writable(out);
    if (rank() == root) check_shares(all.size(), own.size());
    check(fallow_gather(call_, own.data(), all.data(), own.size(), root));
  }
  void allgather(const auto& in, auto&& out) const {
    const auto own = detail::readable(in);
    const auto all = detail::writable(out);
    check_shares(all.size(), own.size());
    check(fallow_allgather(call_, own.data(), all.data(), own.size()));
  }
  void alltoall(const auto& in, auto&& out) const {
    const auto sent = detail::readable(in);
    const auto room = detail::writable(out);
    const std::size_t each =
        detail::values(in).size() / ranks() * sizeof(detail::ValueOf<decltype(in)>);
    check_shares(sent.size(), each);
    check_shares(room.size(), each);
    check(fallow_alltoall(call_, sent.data(), room.data(), each));
  }

  /// Only the root's `out` is used.
  void reduce(const auto& in, auto&& out, const auto& op, int root = 0) const {
    combine(FALLOW_DETAIL_REDUCE, in, out, op, root);
  }
  void allreduce(const auto& in, auto&& out, const auto& op) const {
    combine(FALLOW_DETAIL_ALLREDUCE, in, out, op, 0);
  }
  void scan(const auto& in, auto&& out, const auto& op) const {
    combine(FALLOW_DETAIL_SCAN, in, out, op, 0);
  }
  // The same two, giving the result.
  [[nodiscard]] auto allreduce(detail::Owning auto data, const auto& op) const {
    allreduce(data, data, op);
    return data;
  }
  [[nodiscard]] auto scan(detail::Owning auto data, const auto& op) const {
    scan(data, data, op);
    return data;
  }

 private:
  void check(int result) const { detail::check(call_, result); }
  [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(size()); }

  void check_shares(std::size_t all, std::size_t each) const {
    if (all == each * ranks()) return;
    throw Error(ErrorCode::invalid_argument, "a collective was given " + std::to_string(all) +
                                                 " bytes, where " + std::to_string(ranks()) +
                                                 " ranks have " + std::to_string(each) + " each");
  }

  template <class In, class Out, class Op>
  void combine(int what, const In& in, Out& out, const Op& op, int root) const {
    using Value = detail::ValueOf<In>;
    static_assert(std::same_as<Value, detail::ValueOf<Out>>,
                  "fallow: `in` and `out` differ in type");
    const auto from = detail::readable(in);
    const auto into = detail::writable(out);
    if (from.size() != into.size() && (what != FALLOW_DETAIL_REDUCE || rank() == root))
      throw Error(ErrorCode::invalid_argument, "a reduction's `in` and `out` differ in size");
    const auto [type, how] = detail::operator_for<Value>(op);
    check(fallow_detail_reduce(call_, what, from.data(), into.data(), from.size() / sizeof(Value),
                               type, how, root));
  }

  fallow_call* call_;
};

/// The leased memory that the client has attached to the running call's lease. Offsets are in
/// bytes.
class Attached {
 public:
  /// In a lambda or a typed function.
  Attached() : call_(detail::running_call()) {}
  explicit Attached(fallow_call* call) : call_(call) {}

  /// 0 if there is none.
  [[nodiscard]] std::uint64_t size() const {
    fallow_order order = fallow_detail_order(FALLOW_DETAIL_ATTACHED, nullptr, nullptr, 0, 0, 0);
    detail::check(call_, fallow_detail_perform(call_, &order));
    return order.number;
  }
  void read(std::uint64_t offset, auto&& into) const {
    const auto bytes = detail::writable(into);
    detail::check(call_, fallow_read(call_, offset, bytes.data(), bytes.size()));
  }
  void write(std::uint64_t offset, const auto& from) const {
    const auto bytes = detail::readable(from);
    detail::check(call_, fallow_write(call_, offset, bytes.data(), bytes.size()));
  }

 private:
  fallow_call* call_;
};

}  // namespace fallow
