#include <deque>
#include <unordered_map>

#include "client/python/native/head.hpp"

namespace fallow::python {
namespace {

using detail::CallAccess;

/// Up to here a copy costs less than a Buffer, and than letting go of the GIL.
constexpr std::size_t kCheapToCopy = 65536;

class Call : NonMovable {
 public:
  Call(detail::AsyncCall* async_call, py::object held)
      : held_(std::move(held)), future_(async_call) {}
  explicit Call(detail::AsyncCall* async_call, View in = {}, View out = {})
      : in_(std::move(in)), out_(std::move(out)), future_(async_call) {}
  explicit Call(Pending ended) { static_cast<detail::CallHandle&>(future_) = std::move(ended); }
  ~Call() {
    if (!CallAccess::has_ended(future_)) without_gil([&] { future_.cancel(); });
  }

  [[nodiscard]] const Future<Buffer>& future() const { return future_; }

  [[nodiscard]] bool wait(std::optional<double> seconds) const {
    const Time deadline = seconds ? Clock::now() + from_seconds(*seconds) : Time::max();
    for (bool has_ended = CallAccess::has_ended(future_); !has_ended; check_signals()) {
      without_gil([&] { has_ended = future_.wait_for(std::min(time_until(deadline), kSlice)); });
      if (!has_ended && Clock::now() >= deadline) return false;
    }
    return true;
  }

  [[nodiscard]] py::object data() const {
    const auto reply = CallAccess::reply(future_);
    if (reply.size() > kCheapToCopy) return py::cast(future_.get());
    return py::bytes(reinterpret_cast<const char*>(reply.data()), reply.size());
  }

 private:
  py::object held_;
  View in_;
  View out_;
  Future<Buffer> future_;
};

detail::AsyncCall* start_borrowing(const Function& function, const View& in, const View* out) {
  detail::CallInput call_input{.bytes = in.bytes(), .is_borrowed = true};
  if (out != nullptr) call_input.output = out->bytes();
  detail::AsyncCall* async_call = nullptr;
  without_gil([&] { async_call = CallAccess::start(function, call_input); });
  return async_call;
}

void write_joined(detail::InputWriter& input, const Head& head, const Pieces& tail) {
  input.put(head.bytes.data(), head.bytes.size());
  tail.copy_to(input.claim(tail.size(), 1));
  input.write();
  input.add_borrowed_spans(head.borrowed_spans);
}

/// Has `send` start a call with that input, and gives what it returns.
template <class Send>
auto send_joined(const Function& function, const Head& head, const py::handle& tail,
                 const Send& send) {
  const Pieces pieces(tail);
  std::invoke_result_t<Send, detail::InputWriter&> result{};
  const auto run = [&] {
    detail::InputWriter input(function);
    write_joined(input, head, pieces);
    result = send(input);
  };
  head.bytes.size() + pieces.size() > kCheapToCopy ? without_gil(run) : run();
  return result;
}

/// Gives the ranks' calls, and the rank that left the group, if one did.
py::tuple call_group(const Function& function, const detail::CallInput& call_input) {
  detail::GroupReplies replies;
  without_gil(
      [&] { replies = CallAccess::call_group(function, call_input, check_signals_with_gil); });
  py::list calls;
  for (Pending& rank : replies.ranks) calls.append(std::make_unique<Call>(std::move(rank)));
  return py::make_tuple(calls, replies.quitter);
}

class MapWindow : NonMovable {
 public:
  MapWindow(Function function, bool in_order, bool is_eager)
      : function_(std::move(function)), window_(std::in_place, function_, in_order, is_eager) {}
  ~MapWindow() { close(); }

  detail::MapWindow& window() { return window_.value(); }

  /// Both return whether there is room for more.
  bool add(const py::handle& input) {
    View view(input, View::Access::read);
    detail::CallInput call_input{.bytes = view.bytes(), .is_borrowed = true};
    if (call_input.bytes.size() <= detail::kSmallBytes) {
      call_input.is_borrowed = false;
    } else {
      views_[added_] = std::move(view);
    }
    ++added_;
    bool has_room = false;
    without_gil([&] { has_room = window().add(call_input); });
    return has_room;
  }

  bool add_joined(const py::object& head, const py::handle& tail) {
    if (heads_.empty() || !heads_.back().head.is(head))
      heads_.push_back({head, &head.cast<const Head&>(), added_});
    ++heads_.back().calls;
    ++added_;
    const Head& start = *heads_.back().native;
    return send_joined(function_, start, tail, [&](detail::InputWriter& input) {
      return window().add(input.call_input(), start.bytes.size());
    });
  }

  /// Null if there may be room instead.
  std::unique_ptr<Call> next(std::optional<double> seconds) {
    was_read_ = true;
    detail::MapWindow::Completed completed;
    without_gil([&] {
      completed = window().next(seconds ? std::min(from_seconds(*seconds), kSlice) : kSlice);
    });
    if (completed.async_call == nullptr) return nullptr;
    return std::make_unique<Call>(completed.async_call, let_go(index_ = completed.index));
  }

  /// The replies that came in one batch with the last call, which have its head.
  py::list more_replies() {
    py::list replies;
    while (const auto reply = window().next_reply()) {
      replies.append(py::bytes(reinterpret_cast<const char*>(reply->data()), reply->size()));
      let_go(++index_);
    }
    return replies;
  }

  /// Since this was last asked.
  bool was_read() { return std::exchange(was_read_, false); }

  void close() {
    without_gil([&] { window_.reset(); });
    views_.clear();
    heads_.clear();
  }

 private:
  /// A head, with the consecutive calls that have it.
  struct Run {
    py::object head;
    const Head* native = nullptr;
    std::size_t first = 0;
    std::size_t calls = 0;  ///< That have not been handed over.
  };

  /// Returns the call's head, if it has one.
  py::object let_go(std::size_t index) {
    views_.erase(index);
    if (heads_.empty()) return {};
    Run& run = *std::prev(std::ranges::upper_bound(heads_, index, {}, &Run::first));
    py::object head = --run.calls == 0 ? std::move(run.head) : run.head;
    while (!heads_.empty() && heads_.front().calls == 0) heads_.pop_front();
    return head;
  }

  Function function_;
  std::unordered_map<std::size_t, View> views_;
  std::deque<Run> heads_;
  std::size_t index_ = 0;
  bool was_read_ = false;
  std::size_t added_ = 0;
  std::optional<detail::MapWindow> window_;
};

}  // namespace

void bind_calls(py::module_& module) {
  py::class_<Head>(module, "Head")
      .def(py::init<std::string, std::size_t, const py::list&, py::object>());

  py::class_<Call>(module, "Call")
      .def("wait", &Call::wait)
      .def("data", &Call::data)
      .def("buffer", [](const Call& call) { return call.future().get(); })
      .def("size", [](const Call& call) { return CallAccess::reply(call.future()).size(); })
      .def("has_a_worker", [](const Call& call) { return CallAccess::has_a_worker(call.future()); })
      .def("withdraw", [](const Call& call) { return CallAccess::withdraw(call.future()); });

  py::class_<Function>(module, "Function")
      .def("start",
           [](const Function& function, const py::handle& input, const py::handle& output) {
             View in(input, View::Access::read);
             View out = output.is_none() ? View() : View(output, View::Access::write);
             detail::AsyncCall* async_call =
                 start_borrowing(function, in, output.is_none() ? nullptr : &out);
             return std::make_unique<Call>(async_call, std::move(in), std::move(out));
           })
      .def("call_group",
           [](const Function& function, const py::handle& input) {
             return call_group(function, {.bytes = View(input, View::Access::read).bytes()});
           })
      .def("call_group_joined",
           [](const Function& function, const Head& head, const py::handle& tail) {
             detail::InputWriter input(function);
             write_joined(input, head, Pieces(tail));
             return call_group(function, input.call_input());
           })
      .def("start_joined",
           [](const Function& function, const py::object& head, const py::handle& tail) {
             const auto start = [](detail::InputWriter& input) { return input.start(); };
             return std::make_unique<Call>(
                 send_joined(function, head.cast<const Head&>(), tail, start), head);
           });

  py::class_<MapWindow>(module, "Window")
      .def(py::init<Function, bool, bool>())
      .def("has_room", [](MapWindow& self) { return self.window().has_room(); })
      .def("is_empty", [](MapWindow& self) { return self.window().empty(); })
      .def("add", &MapWindow::add)
      .def("add_joined", &MapWindow::add_joined)
      .def("next", &MapWindow::next)
      .def("more_replies", &MapWindow::more_replies)
      .def("was_read", &MapWindow::was_read)
      .def("flush", [](MapWindow& self) { self.window().flush(); })
      .def("has_calls_out", [](MapWindow& self) { return self.window().has_calls_out(); })
      .def("withdraw", [](MapWindow& self) { self.window().withdraw(); })
      .def("close", &MapWindow::close);

  py::class_<detail::CompletionWatch>(module, "Watch")
      .def(py::init<const Lease&>())
      .def("add", [](const detail::CompletionWatch& watch, const Call& call,
                     std::uint64_t tag) { watch.add(call.future(), tag); })
      .def("ring", &detail::CompletionWatch::ring)
      .def("collect", [](const detail::CompletionWatch& watch, double seconds) {
        std::vector<std::uint64_t> tags;
        without_gil([&] { tags = watch.collect(from_seconds(seconds)); });
        return tags;
      });
}

}  // namespace fallow::python
