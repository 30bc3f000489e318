// Most arguments and results are only lists and dicts of numbers and strings. Those need none of
// the Python code that our pickler runs.
#include <unordered_set>

#include "client/python/native/binding.hpp"

namespace fallow::python {
namespace {

constexpr int kDeepest = 16;
constexpr std::size_t kFew = 8;

class PlainData {
 public:
  explicit PlainData(PyObject* excluded) : excluded_(excluded) {}

  bool includes(PyObject* object, int depth) {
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

 private:
  bool may_enter(PyObject* container) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(excluded_); ++i) {
      const auto id = py::reinterpret_steal<py::object>(PyLong_FromVoidPtr(container));
      if (!id || PyDict_Contains(PyTuple_GET_ITEM(excluded_, i), id.ptr()) != 0) return false;
    }
    return true;
  }

  PyObject* excluded_;
  std::size_t entered_ = 0;
  std::unordered_set<PyObject*> seen_;
};

PyObject* is_plain_data(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 2 || !PyTuple_Check(arguments[1]))
    return PyErr_Format(PyExc_TypeError, "is_plain_data takes a value and a tuple of dicts");
  const bool is_plain = PlainData(arguments[1]).includes(arguments[0], 0);
  return PyErr_Occurred() == nullptr ? PyBool_FromLong(is_plain ? 1 : 0) : nullptr;
}

}  // namespace

void bind_plain_data(py::module_& module) {
  // pybind11's dispatch would take longer than the check.
  static PyMethodDef method{
      "is_plain_data", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(is_plain_data)),
      METH_FASTCALL, nullptr};
  module.attr(method.ml_name) =
      py::reinterpret_steal<py::object>(PyCFunction_New(&method, nullptr));
}

}  // namespace fallow::python
