// Most arguments and results are only lists and dicts of numbers and strings. Those need none of
// the Python code that our pickler runs, and marshal is quicker with them than pickle is.
#include <cmath>
#include <unordered_set>

#include "client/python/native/binding.hpp"
// It needs Python.h first.
#include <marshal.h>

namespace fallow::python {
namespace {

constexpr int kDeepest = 16;
constexpr std::size_t kFew = 8;

class PlainData {
 public:
  explicit PlainData(PyObject* excluded) : excluded_(excluded) {}

  bool includes(PyObject* object, int depth) {
    if (PyFloat_CheckExact(object) && std::isnan(PyFloat_AS_DOUBLE(object))) has_nan_ = true;
    if (is_scalar(object)) return true;
    if (depth == kDeepest) return false;
    // Parts that are held many times would be walked many times.
    if (++entered_ > kFew && Py_REFCNT(object) > 1 && !seen_.insert(object).second) return true;
    if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
      const std::span items(PySequence_Fast_ITEMS(object),
                            static_cast<std::size_t>(PySequence_Fast_GET_SIZE(object)));
      return may_enter(object) &&
             std::ranges::all_of(items, [&](PyObject* item) { return includes(item, depth + 1); });
    }
    if (!PyDict_CheckExact(object) || !may_enter(object)) return false;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value) != 0;) {
      if (!includes(key, depth + 1) || !includes(value, depth + 1)) return false;
    }
    return true;
  }

  [[nodiscard]] bool has_nan() const { return has_nan_; }

 private:
  bool may_enter(PyObject* container) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(excluded_); ++i) {
      const auto id = py::reinterpret_steal<py::object>(PyLong_FromVoidPtr(container));
      if (!id || PyDict_Contains(PyTuple_GET_ITEM(excluded_, i), id.ptr()) != 0) return false;
    }
    return true;
  }

  PyObject* excluded_;
  bool has_nan_ = false;
  std::size_t entered_ = 0;
  std::unordered_set<PyObject*> seen_;
};

PyObject* is_plain_data(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 2 || !PyTuple_Check(arguments[1]))
    return PyErr_Format(PyExc_TypeError, "is_plain_data takes a value and a tuple of dicts");
  const bool is_plain = PlainData(arguments[1]).includes(arguments[0], 0);
  return PyErr_Occurred() == nullptr ? PyBool_FromLong(is_plain ? 1 : 0) : nullptr;
}

PyObject* marshal_if(bool is_plain, PyObject* value) {
  if (is_plain) {
    if (PyObject* bytes = PyMarshal_WriteObjectToString(value, Py_MARSHAL_VERSION)) return bytes;
    if (PyErr_ExceptionMatches(PyExc_ValueError) != 0) PyErr_Clear();  // It is past 2 GiB.
  }
  return PyErr_Occurred() == nullptr ? py::none().release().ptr() : nullptr;
}

PyObject* dump_plain(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 2 || !PyTuple_CheckExact(arguments[0]) || !PyTuple_Check(arguments[1]))
    return PyErr_Format(PyExc_TypeError, "dump_plain takes a tuple and a tuple of dicts");
  PlainData data(arguments[1]);
  const bool is_plain = data.includes(arguments[0], 0);
  return marshal_if(is_plain && !data.has_nan(), arguments[0]);
}

PyObject* load_plain(PyObject* /*module*/, PyObject* data) {
  Py_buffer view;
  if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) != 0) return nullptr;
  const auto* bytes = static_cast<const char*>(view.buf);
  // That is how marshal begins a short tuple, and no pickle of ours.
  PyObject* value = view.len > 0 && (*bytes & 0x7f) == ')'
                        ? PyMarshal_ReadObjectFromString(bytes, view.len)
                        : py::none().release().ptr();
  PyBuffer_Release(&view);
  return value;
}

template <class Function>
PyCFunction as_method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

}  // namespace

py::object dump_plain_call(const py::tuple& args, const py::handle& kwargs,
                           const py::tuple& excluded) {
  PlainData data(excluded.ptr());
  bool is_plain = PyDict_GET_SIZE(kwargs.ptr()) == 0 || data.includes(kwargs.ptr(), 1);
  for (const py::handle argument : args)
    is_plain = is_plain && (argument.ptr() == Py_Ellipsis || data.includes(argument.ptr(), 2));
  PyObject* bytes =
      marshal_if(is_plain && !data.has_nan(), py::make_tuple(args, kwargs, py::none()).ptr());
  if (bytes == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(bytes);
}

void bind_plain_data(py::module_& module) {
  // pybind11's dispatch would take longer than the check.
  static std::array methods{
      PyMethodDef{"is_plain_data", as_method(is_plain_data), METH_FASTCALL, nullptr},
      PyMethodDef{"dump_plain", as_method(dump_plain), METH_FASTCALL, nullptr},
      PyMethodDef{"load_plain", load_plain, METH_O, nullptr}};
  for (PyMethodDef& method : methods)
    module.attr(method.ml_name) =
        py::reinterpret_steal<py::object>(PyCFunction_New(&method, nullptr));
}

}  // namespace fallow::python
