#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <fallow/future.hpp>

#include "common/base/clock.hpp"
#include "common/base/handle.hpp"

namespace fallow::python {

namespace py = pybind11;

/// Runs `action` with the GIL released. Not with a guard: Python ends a daemon thread that asks for
/// the GIL as the interpreter exits, which from a destructor would abort the process.
template <class Action>
void without_gil(const Action& action) {
  std::exception_ptr failure;
  PyThreadState* state = PyEval_SaveThread();
  try {
    action();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  PyEval_RestoreThread(state);
  if (failure) std::rethrow_exception(failure);
}

/// Throws if a signal's handler raises, as that of Ctrl-C does.
inline void check_signals() {
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

inline Duration from_seconds(double seconds) {
  const std::chrono::duration<double> time(seconds);
  if (time >= kForever) return kForever;
  return seconds >= 0 ? std::chrono::ceil<Duration>(time) : Duration(-1);
}

/// For the library to run while it waits without the GIL.
inline void check_signals_with_gil() {
  const py::gil_scoped_acquire gil;
  check_signals();
}

/// How long Ctrl-C may go unnoticed.
inline constexpr Duration kSlice = 50ms;

/// Keeps an object's memory alive, and in its place. Use it with the GIL.
class View {
 public:
  enum class Access {
    read = PyBUF_SIMPLE,
    write = PyBUF_WRITABLE,
    any_order = PyBUF_ANY_CONTIGUOUS
  };

  View() = default;
  View(const py::handle& object, Access access) : view_(new Py_buffer()) {
    if (PyObject_GetBuffer(object.ptr(), view_.get(), static_cast<int>(access)) != 0)
      throw py::error_already_set();
  }

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(view_->buf), static_cast<std::size_t>(view_->len)};
  }

 private:
  static void release(Py_buffer* view) {
    PyBuffer_Release(view);
    delete view;
  }

  Handle<Py_buffer, release> view_;
};

/// `bytes`, or a list of buffers that stands for them joined.
class Pieces {
 public:
  explicit Pieces(const py::handle& object) {
    if (PyBytes_Check(object.ptr())) {
      only_ = object.cast<std::string_view>();
      size_ = only_.size();
      return;
    }
    for (const py::handle piece : object.cast<py::list>())
      size_ += views_.emplace_back(piece, View::Access::any_order).bytes().size();
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] std::vector<std::span<const std::byte>> list() const {
    std::vector all{std::as_bytes(std::span(only_))};
    for (const View& view : views_) all.emplace_back(view.bytes());
    return all;
  }

  /// It needs no GIL.
  void copy_to(std::byte* room) const {
    room = std::copy_n(reinterpret_cast<const std::byte*>(only_.data()), only_.size(), room);
    for (const View& view : views_)
      room = std::copy_n(view.bytes().data(), view.bytes().size(), room);
  }

 private:
  std::string_view only_;
  std::vector<View> views_;
  std::size_t size_ = 0;
};

/// Sets `value` from the option of that name, if it is given. Times are in seconds.
template <class Value>
void read_option(const py::dict& given, const char* name, Value& value) {
  if (!given.contains(name) || given[name].is_none()) return;
  try {
    if constexpr (std::same_as<Value, Duration> || std::same_as<Value, std::optional<Duration>>) {
      value = from_seconds(given[name].cast<double>());
    } else {
      value = given[name].cast<Value>();
    }
  } catch (const py::cast_error&) {
    throw py::type_error(std::string(name) + " cannot be " + std::string(py::repr(given[name])));
  }
}

inline bool is_scalar(PyObject* object) {
  return PyUnicode_CheckExact(object) || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
         object == Py_None || PyBool_Check(object) || PyBytes_CheckExact(object) ||
         PyComplex_CheckExact(object);
}

LeaseOptions to_options(const py::dict& given);

void bind_agent(py::module_& module);
void bind_calls(py::module_& module);
void bind_memory(py::module_& module);
void bind_operations(py::module_& module);
void bind_plain_data(py::module_& module);
void bind_snapshots(py::module_& module);
void bind_tasks(py::module_& module);

/// As `dump_plain` of a call with no extras, where an argument may also be an Ellipsis.
py::object dump_plain_call(const py::tuple& args, const py::handle& kwargs,
                           const py::tuple& excluded);
/// In a worker: the entry point of a call that the graph has sent.
int answer_task(fallow_call* call);

/// Null outside a call. Throws on a thread that a call has started.
fallow_call* call_of_this_thread();

/// In a worker: while this lasts, Python's operations are those of `call`. Use it with the GIL.
class CurrentCallScope : NonMovable {
 public:
  explicit CurrentCallScope(fallow_call* call);
  ~CurrentCallScope();

 private:
  fallow_call* outer_;  ///< This thread's, if a task waits on it.
};

}  // namespace fallow::python
