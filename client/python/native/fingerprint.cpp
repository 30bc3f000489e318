#include "client/python/native/fingerprint.hpp"

#include <unordered_map>

namespace fallow::python {
namespace {

template <class T>
std::string_view bytes_of(const T* items, Py_ssize_t count) {
  const auto bytes = std::as_bytes(std::span(items, static_cast<std::size_t>(count)));
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

#if PY_VERSION_HEX < 0x030C0000
std::uint64_t version_of_dict(PyObject* dict, bool /*starts_watching*/) {
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;  // PEP 509.
}
#else
/// A watcher stands in for the versions that dicts no longer have.
std::uint64_t version_of_dict(PyObject* dict, bool starts_watching) {
  // Never freed: dicts outlive static objects.
  static auto& versions = *new std::unordered_map<PyObject*, std::uint64_t>();
  static std::uint64_t last = 0;
  static const int kWatcher =
      PyDict_AddWatcher([](PyDict_WatchEvent, PyObject* changed, PyObject*, PyObject*) {
        versions.erase(changed);
        return 0;
      });
  if (const auto known = versions.find(dict); known != versions.end()) return known->second;
  if (kWatcher < 0) PyErr_Clear();
  if (kWatcher < 0 || !starts_watching) return 0;
  PyDict_Watch(kWatcher, dict);
  return versions[dict] = ++last;
}
#endif

/// An object's own dict may share its keys, and then Python writes to it directly.
bool is_versioned(PyObject* object) {
  return PyDict_CheckExact(object) && reinterpret_cast<PyDictObject*>(object)->ma_values == nullptr;
}

struct Scratch {
  std::uint64_t version = 0;
  FunctionParts parts{};
};

/// They may be in `scratch`.
std::string_view state_of(PyObject* container, Scratch& scratch) {
  if (PyList_CheckExact(container))
    return bytes_of(PySequence_Fast_ITEMS(container), PySequence_Fast_GET_SIZE(container));
  if (PyCell_Check(container))
    return bytes_of(&reinterpret_cast<PyCellObject*>(container)->ob_ref, 1);
  if (PyFunction_Check(container)) {
    scratch.parts = parts_of_function(container);
    return bytes_of(scratch.parts.data(), std::ssize(scratch.parts));
  }
  if (PyAnySet_CheckExact(container)) {
    const auto* set = reinterpret_cast<PySetObject*>(container);
    return bytes_of(set->table, set->mask + 1);
  }
  scratch.version = version_of(container);
  return bytes_of(&scratch.version, 1);
}

}  // namespace

std::uint64_t version_of(PyObject* container) {
  return is_versioned(container) ? version_of_dict(container, false) : 0;
}

FunctionParts parts_of_function(PyObject* object) {
  const auto* function = reinterpret_cast<PyFunctionObject*>(object);
  PyObject* attributes = function->func_dict;
  if (attributes != nullptr && PyDict_GET_SIZE(attributes) == 0) attributes = nullptr;
  return {function->func_code,
          function->func_name,
          function->func_qualname,
          function->func_defaults,
          function->func_kwdefaults,
          function->func_closure,
          attributes};
}

bool Fingerprint::add(PyObject* container) {
  if (PyTuple_CheckExact(container) || PyFrozenSet_CheckExact(container)) return true;
  const bool has_version = is_versioned(container) && version_of_dict(container, true) != 0;
  if (!has_version && !PyList_CheckExact(container) && !PyAnySet_CheckExact(container) &&
      !PyCell_Check(container) && !PyFunction_Check(container))
    return false;
  Scratch scratch;
  const std::string_view state = state_of(container, scratch);
  entries_.push_back({container, state.size()});
  bytes_ += state;
  return true;
}

bool Fingerprint::matches() const {
  std::string_view rest = bytes_;
  Scratch scratch;
  for (const auto& [container, size] : entries_) {
    if (state_of(container, scratch) != rest.substr(0, size)) return false;
    rest.remove_prefix(size);
  }
  return true;
}

}  // namespace fallow::python
