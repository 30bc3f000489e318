// In a worker: the operations of <fallow/function.h>, for groups, memory and checkpoints.
#include <fallow/detail/graph.hpp>
#include <fallow/group.hpp>
#include <map>

#include "client/python/native/binding.hpp"
#include "common/wire/frame.hpp"

namespace fallow::python {
namespace {

fallow_call* running = nullptr;
thread_local fallow_call* running_on_thread = nullptr;
int scopes = 0;  ///< There are several while tasks wait for others.

/// The memory of the requests that have not ended. Never destroyed: that would need the GIL.
std::map<std::uint64_t, View>& lent() {
  static auto* views = new std::map<std::uint64_t, View>();
  return *views;
}

struct Combiner {
  py::object combine;
  std::size_t value_bytes;
};

void combine_in_python(const void* left, void* right, std::size_t count, void* context) {
  const auto& [combine, value_bytes] = *static_cast<Combiner*>(context);
  const auto size = static_cast<py::ssize_t>(count * value_bytes);
  const py::gil_scoped_acquire gil;
  try {
    combine(py::memoryview::from_memory(left, size), py::memoryview::from_memory(right, size));
  } catch (const py::error_already_set& error) {
    throw std::runtime_error(error.what());
  }
}

/// The caller has checked that the memory is enough for `count`. `op` is a code, or a callable.
py::tuple perform(int what, const py::handle& data, const py::handle& out, std::size_t count,
                  int peer, int tag, std::uint64_t number, int type, const py::object& op) {
  fallow_call* call = running;
  if (call == nullptr) throw py::value_error("this is for a function that runs on a worker");
  View in_view = data.is_none() ? View() : View(data, View::Access::read);
  View out_view = out.is_none() ? View() : View(out, View::Access::write);
  fallow_order order =
      fallow_detail_order(what, data.is_none() ? nullptr : in_view.bytes().data(),
                          out.is_none() ? nullptr : out_view.bytes().data(), count, peer, tag);
  order.number = number;
  order.type = type;
  Combiner combiner{op, type == 0 || count == 0 ? 0 : in_view.bytes().size() / count};
  order.op = py::isinstance<py::int_>(op) ? fallow_detail_op(op.cast<int>())
                                          : fallow_user_op(combine_in_python, &combiner);
  without_gil([&] { detail::check(call, fallow_detail_perform(call, &order)); });
  if (what == FALLOW_DETAIL_ISEND) lent()[order.number] = std::move(in_view);
  if (what == FALLOW_DETAIL_IRECV) lent()[order.number] = std::move(out_view);
  if ((what == FALLOW_DETAIL_WAIT || what == FALLOW_DETAIL_TEST) && order.number == 0)
    lent().erase(number);
  return py::make_tuple(order.peer, order.tag, order.count, order.number);
}

/// It is valid until the call ends.
py::memoryview borrow(const py::handle& remote_span) {
  wire::RemoteSpan copy;
  std::memcpy(static_cast<void*>(&copy), View(remote_span, View::Access::read).bytes().data(),
              sizeof copy);
  const void* bytes = nullptr;
  without_gil([&] { bytes = running->services->borrow(running, &copy); });
  if (bytes == nullptr) throw std::bad_alloc();
  return py::memoryview::from_memory(bytes, static_cast<py::ssize_t>(copy.size));
}

fallow_order perform_on_checkpoints(fallow_order order) {
  fallow_call* call = running_on_thread;
  if (call == nullptr)
    throw std::runtime_error("only a task's own thread can save or restore its checkpoints");
  without_gil([&] { detail::check(call, fallow_detail_perform(call, &order)); });
  return order;
}

void save_checkpoint(const py::handle& data, std::uint64_t tag, bool is_of_actor,
                     bool keeps_later) {
  const Pieces pieces(data);
  const auto list = pieces.list();
  fallow_order order =
      fallow_detail_order(FALLOW_DETAIL_CHECKPOINT, list.data(), nullptr, list.size(),
                          is_of_actor ? FALLOW_DETAIL_OF_ACTOR : 0, keeps_later ? 1 : 0);
  order.type = FALLOW_DETAIL_IN_PIECES;
  order.number = tag;
  perform_on_checkpoints(order);
}

/// Drops the checkpoint of that section, and ends the worker so that the call runs again.
void start_again(int section) {
  perform_on_checkpoints(
      fallow_detail_order(FALLOW_DETAIL_CHECKPOINT, nullptr, nullptr, 0, 0, -section));
}

/// Gives the number of the section that this begins, and its checkpoint, which may be empty.
py::tuple restore_checkpoint(std::uint64_t tag) {
  fallow_order order =
      fallow_detail_order(FALLOW_DETAIL_FIND_CHECKPOINT, nullptr, nullptr, 0, 0, 0);
  order.number = tag;
  order = perform_on_checkpoints(order);
  const py::bytearray data(nullptr, order.count);
  if (order.count > 0)
    perform_on_checkpoints(fallow_detail_order(
        FALLOW_DETAIL_RESTORE, nullptr, PyByteArray_AsString(data.ptr()), order.count, 0, 0));
  return py::make_tuple(order.tag, data);
}

/// Not through pybind11, which would take ten times as long. If a group has failed, its next
/// operation says so.
PyObject* should_checkpoint(PyObject* /*module*/, PyObject* /*nothing*/) {
  fallow_call* call = running_on_thread;
  return PyBool_FromLong(call != nullptr ? fallow_should_checkpoint(call) : 0);
}

}  // namespace

fallow_call* call_of_this_thread() {
  if (running_on_thread == nullptr && running != nullptr)
    throw std::runtime_error("only a task's own thread can use state");
  return running_on_thread;
}

CurrentCallScope::CurrentCallScope(fallow_call* call)
    : outer_(std::exchange(running_on_thread, call)) {
  running = call;
  ++scopes;
}

CurrentCallScope::~CurrentCallScope() {
  if (!lent().empty()) fallow_detail_ask(running, FALLOW_DETAIL_QUIT);
  lent().clear();
  running_on_thread = outer_;
  if (--scopes == 0) running = nullptr;
}

void bind_operations(py::module_& module) {
  static std::array<PyMethodDef, 2> functions{
      {{"should_checkpoint", should_checkpoint, METH_NOARGS,
        "Whether a checkpoint is due, or the worker is about to end."}}};
  if (PyModule_AddFunctions(module.ptr(), functions.data()) != 0) throw py::error_already_set();
  module.def("save_checkpoint", save_checkpoint);
  module.def("restore_checkpoint", restore_checkpoint);
  module.def("start_again", start_again);
  module.def("borrow", borrow);
  module.def("open_shared", [](std::uint64_t task, std::uint64_t object, std::uint64_t size) {
    int file = -1;
    without_gil([&] { file = detail::GraphAccess::open_shared(running, {task, object, size}); });
    return file;
  });
  module.def("perform", perform, py::arg("what"), py::arg("data") = py::none(),
             py::arg("out") = py::none(), py::arg("count") = 0, py::arg("peer") = 0,
             py::arg("tag") = 0, py::arg("number") = 0, py::arg("type") = 0, py::arg("op") = 0);
}

}  // namespace fallow::python
