// Tells whether Python objects have changed, in far less time than pickling them again would take.
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <unordered_map>

#include "client/python/native/fingerprint.hpp"

namespace fallow::python {
namespace {

py::object checked(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

bool is_same_scalar(PyObject* one, PyObject* other) {
  if (Py_TYPE(one) != Py_TYPE(other) || !is_scalar(one) || PyComplex_CheckExact(one)) return false;
  if (!PyFloat_CheckExact(one)) return PyObject_RichCompareBool(one, other, Py_EQ) == 1;
  return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(one)) ==
         std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(other));
}

bool is_plain_container(PyObject* object) {
  return PyTuple_CheckExact(object) || PyList_CheckExact(object) || PyDict_CheckExact(object) ||
         PyAnySet_CheckExact(object) || PyCell_Check(object);
}

/// Calls `visit` on what a plain container or a function holds, for as long as it returns true.
template <class Visit>
bool for_each_child(PyObject* object, const Visit& visit) {
  if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
      if (!visit(PySequence_Fast_GET_ITEM(object, i))) return false;
    }
    return true;
  }
  if (PyDict_CheckExact(object)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value) != 0;) {
      if (!visit(key) || !visit(value)) return false;
    }
    return true;
  }
  if (PyCell_Check(object)) return PyCell_GET(object) == nullptr || visit(PyCell_GET(object));
  if (!PyFunction_Check(object))
    return for_each_child(checked(PySequence_List(object)).ptr(), visit);
  return std::ranges::all_of(parts_of_function(object), [&](PyObject* part) {
    return visit(part == nullptr ? Py_None : part);
  });
}

std::uintptr_t address_of(const py::handle& buffer) {
  return reinterpret_cast<std::uintptr_t>(View(buffer, View::Access::any_order).bytes().data());
}

bool have_same_bytes(const py::handle& one, const py::handle& other) {
  const View left(one, View::Access::any_order);
  const View right(other, View::Access::any_order);
  return left.bytes().size() == right.bytes().size() &&
         std::memcmp(left.bytes().data(), right.bytes().data(), left.bytes().size()) == 0;
}

class Recursion : NonMovable {
 public:
  Recursion() {
    if (Py_EnterRecursiveCall(" while looking into an object") != 0) throw py::error_already_set();
  }
  ~Recursion() { Py_LeaveRecursiveCall(); }
};

/// The steps of one walk over an object, which a later walk must repeat.
class Snapshot : NonMovable {
 public:
  /// `_native.pyi` says what the arguments are.
  Snapshot(const py::handle& root, const py::object& reader_for, const py::object& copy_of,
           const py::iterable& fixed) {
    Recorder recorder{*this, reader_for, copy_of};
    for (const py::handle object : fixed) recorder.seen[object.ptr()] = kFixed;
    recorder.add(root.ptr());
    // What only we hold was made by a reader, which will make another the next time. It may be
    // held by a later step too, as an array is by its buffer, and is then found in another round.
    for (bool has_found = true; std::exchange(has_found, false);) {
      for (Step& step : steps_) {
        if (step.kind == Kind::fixed || !step.object || step.object.ref_count() != 1) continue;
        step.object = {};
        has_found = true;
      }
    }
    for (std::size_t next = 0; next < nodes_.size();)
      next = take_fingerprint(next) ? nodes_[next].end_node : next + 1;
  }

  [[nodiscard]] bool matches(const py::handle& root) const {
    try {
      Comparer comparer{*this};
      comparer.seen.reserve(nodes_.size());
      return comparer.matches(root.ptr());
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_Exception)) throw;
      return false;
    }
  }

  /// For a root that others hold too.
  [[nodiscard]] bool is_unchanged() const {
    const bool has_fingerprint = !nodes_.empty() && nodes_.front().fingerprint;
    return (has_fingerprint && nodes_.front().fingerprint->matches()) ||
           matches(steps_.front().object);
  }

  [[nodiscard]] py::list objects() const {
    py::list found;
    for (const Step& step : steps_) {
      if (step.kind != Kind::fixed && step.object && !PyTuple_CheckExact(step.object.ptr()))
        found.append(step.object);
    }
    return found;
  }

 private:
  enum class Kind : std::uint8_t { fixed, again, container, read, bytes };
  static constexpr std::uint32_t kFixed = UINT32_MAX;
  static constexpr std::size_t kWorthAFingerprint = 32;

  struct Step {
    py::object object;
    /// How many children it has; or for `again`, its number among the objects before it.
    std::uint32_t count = 0;
    Kind kind = Kind::fixed;
  };
  /// There is one for each step but those that are `fixed` or `again`.
  struct Node {
    py::object type;
    py::object detail;           ///< A reader, a copy of the bytes, or a function's globals.
    std::uintptr_t address = 0;  ///< Of bytes that have no copy.
    std::size_t step = 0;
    /// For a container, the first step and node after all that it holds.
    std::size_t end_step = 0;
    std::size_t end_node = 0;
    std::unique_ptr<Fingerprint> fingerprint{};  ///< While it matches, those need no look.
  };

  /// Returns false unless it is the root or a large container, and has only plain data and
  /// functions.
  bool take_fingerprint(std::size_t number) {
    Node& node = nodes_[number];
    if (node.end_step < node.step + (number == 0 ? 1 : kWorthAFingerprint)) return false;
    Fingerprint fingerprint;
    for (const Step& step : std::span(steps_).first(node.end_step).subspan(node.step)) {
      if (step.kind == Kind::fixed || (step.kind == Kind::again && step.count >= number)) continue;
      if (step.kind != Kind::container || !step.object || !fingerprint.add(step.object.ptr()))
        return false;
    }
    node.fingerprint = std::make_unique<Fingerprint>(std::move(fingerprint));
    return true;
  }

  struct Recorder {
    Snapshot& snapshot;
    py::object reader_for;
    py::object copy_of;
    std::unordered_map<PyObject*, std::uint32_t> seen{};

    void add(PyObject* object) {
      const auto known = is_scalar(object) ? seen.end() : seen.find(object);
      if (known != seen.end() && known->second != kFixed)
        return snapshot.steps_.push_back({{}, known->second, Kind::again});
      snapshot.steps_.push_back({py::reinterpret_borrow<py::object>(object)});
      if (known != seen.end() || is_scalar(object)) return;

      const Recursion recursion;
      if (is_plain_container(object)) return add_container(object, py::none());
      if (PyByteArray_CheckExact(object) || PyPickleBuffer_Check(object))
        return add_node(object, Kind::bytes, copy_of(py::handle(object)), address_of(object));
      const py::object reader = reader_for(py::handle(object));
      if (reader.is_none()) return void(seen[object] = kFixed);
      if (reader.ptr() == Py_True)
        return add_container(object,
                             py::reinterpret_borrow<py::object>(PyFunction_GET_GLOBALS(object)));
      add_node(object, Kind::read, reader);
      add(reader(py::handle(object)).ptr());
    }

    void add_container(PyObject* object, py::object detail) {
      const std::size_t step = snapshot.steps_.size() - 1;
      const std::size_t node = snapshot.nodes_.size();
      add_node(object, Kind::container, std::move(detail));
      for_each_child(object, [&](PyObject* child) {
        ++snapshot.steps_[step].count;
        add(child);
        return true;
      });
      snapshot.nodes_[node].end_step = snapshot.steps_.size();
      snapshot.nodes_[node].end_node = snapshot.nodes_.size();
    }

    void add_node(PyObject* object, Kind kind, py::object detail, std::uintptr_t address = 0) {
      seen[object] = static_cast<std::uint32_t>(snapshot.nodes_.size());
      snapshot.steps_.back().kind = kind;
      snapshot.nodes_.push_back({py::type::of(py::handle(object)), std::move(detail), address,
                                 snapshot.steps_.size() - 1});
    }
  };

  struct Comparer {
    const Snapshot& snapshot;
    std::size_t next = 0;
    std::vector<py::object> seen{};

    bool matches(PyObject* object) {
      const Step& step = snapshot.steps_[next++];
      if (step.kind == Kind::fixed)
        return object == step.object.ptr() || is_same_scalar(object, step.object.ptr());
      if (step.kind == Kind::again) return object == seen_as(step.count);
      const Node& node = snapshot.nodes_[seen.size()];
      if (py::type::handle_of(object).ptr() != node.type.ptr() || is_another(step, object))
        return false;
      seen.push_back(py::reinterpret_borrow<py::object>(object));
      if (step.kind == Kind::bytes) return has_same_bytes(node, object);
      if (step.kind == Kind::read)
        return matches(checked(PyObject_CallOneArg(node.detail.ptr(), object)).ptr());
      if (PyFunction_Check(object) && PyFunction_GET_GLOBALS(object) != node.detail.ptr())
        return false;
      if (node.fingerprint && object == step.object.ptr() && node.fingerprint->matches()) {
        next = node.end_step;
        seen.resize(node.end_node);
        return true;
      }
      std::uint32_t left = step.count;
      const auto is_next = [&](PyObject* child) {
        return std::exchange(left, left - 1) > 0 && matches(child);
      };
      return for_each_child(object, is_next) && left == 0;
    }

    [[nodiscard]] PyObject* seen_as(std::size_t node) const {
      return (seen[node] ? seen[node] : snapshot.steps_[snapshot.nodes_[node].step].object).ptr();
    }

    /// An equal copy is not shared with what the original was. But a lambda is new each time.
    static bool is_another(const Step& step, PyObject* object) {
      return step.object && object != step.object.ptr() && !PyTuple_CheckExact(object) &&
             !PyFunction_Check(object) && !PyCell_Check(object) && !PyMethod_Check(object);
    }

    static bool has_same_bytes(const Node& node, PyObject* object) {
      return node.detail.is_none() ? address_of(object) == node.address
                                   : have_same_bytes(object, node.detail);
    }
  };

  std::vector<Step> steps_;
  std::vector<Node> nodes_;
};

/// Tells whether some lists, dicts and classes still hold the very same objects.
class Bindings {
 public:
  explicit Bindings(const py::iterable& owners) {
    for (const py::handle owner : owners) {
      Entry& entry = entries_.emplace_back();
      entry.owner = py::reinterpret_borrow<py::object>(owner);
      entry.version = version_of(container_of(owner));
      for_each_child(container_of(owner), [&](PyObject* item) {
        entry.items.push_back(py::reinterpret_borrow<py::object>(item));
        return true;
      });
    }
  }

  [[nodiscard]] bool are_unchanged() const {
    return std::ranges::all_of(entries_, [](const Entry& entry) {
      if (PyList_CheckExact(entry.owner.ptr())) return has_same_items(entry);
      const std::uint64_t version = version_of(container_of(entry.owner));
      if (version != 0 && version == entry.version) return true;
      auto item = entry.items.begin();
      const auto is_next = [&](PyObject* now) {
        if (item == entry.items.end()) return false;
        return now == (item++)->ptr();
      };
      if (!for_each_child(container_of(entry.owner), is_next) || item != entry.items.end())
        return false;
      entry.version = version;
      return true;
    });
  }

 private:
  struct Entry {
    py::object owner;
    std::vector<py::object> items;
    mutable std::uint64_t version = 0;
  };

  static bool has_same_items(const Entry& list) {
    const std::span now(PySequence_Fast_ITEMS(list.owner.ptr()),
                        static_cast<std::size_t>(PyList_GET_SIZE(list.owner.ptr())));
    return std::ranges::equal(now, list.items, {}, {},
                              [](const py::object& item) { return item.ptr(); });
  }

  static PyObject* container_of(const py::handle& owner) {
    if (PyType_Check(owner.ptr())) return reinterpret_cast<PyTypeObject*>(owner.ptr())->tp_dict;
    if (!is_plain_container(owner.ptr())) throw py::type_error("it is no plain container or class");
    return owner.ptr();
  }

  std::vector<Entry> entries_;
};

/// Goes back to a directory that a task may have left.
///
/// That system call takes longer than a small task. So it is left out when less time has passed
/// since the last `enter` than it takes at best: no task can have made one meanwhile.
class Directory {
 public:
  explicit Directory(int descriptor) : descriptor_(descriptor) {}

  bool enter() {
    if (descriptor_ < 0) return true;
    const Clock::time_point now = Clock::now();
    static Clock::duration quickest = Clock::duration::max();
    // The first system calls are slow, and the processor may speed up later.
    ++entered_;
    const bool may_skip = entered_ > kSamples && entered_ % kSamples != 0;
    if (now - std::exchange(last_, now) < quickest && may_skip) return true;
    const bool is_in = fchdir(descriptor_) == 0;
    last_ = Clock::now();
    if (is_in) quickest = std::min(quickest, last_ - now);
    if (!is_in) entered_ = 0;
    return is_in;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::uint64_t kSamples = 64;

  int descriptor_;
  Clock::time_point last_;
  std::uint64_t entered_ = 0;
};

/// All that either end does between two calls, unless something has changed.
class Guard {
 public:
  /// `_native.pyi` says what the arguments are.
  Guard(int directory, const py::list& bindings, const py::list& snapshots, const py::list& names)
      : directory_(directory), held_(py::make_tuple(bindings, snapshots, names)) {
    for (const py::handle each : bindings) bindings_.push_back(each.cast<const Bindings*>());
    for (const py::handle each : snapshots) snapshots_.push_back(each.cast<const Snapshot*>());
    for (const py::handle each : names) {
      const auto parts = each.cast<py::tuple>();
      names_.push_back(
          {parts[0].ptr(), parts[1].ptr(), parts.size() > 2 ? parts[2].ptr() : nullptr});
    }
  }

  /// A plain built-in function, since pybind11's dispatch would take longer than the check.
  static py::object as_function(std::unique_ptr<Guard> guard) {
    static PyMethodDef method{"holds", call, METH_NOARGS, nullptr};
    const py::capsule owner(guard.release(), [](void* old) { delete static_cast<Guard*>(old); });
    return checked(PyCFunction_New(&method, owner.ptr()));
  }

 private:
  struct Name {
    PyObject* space;
    PyObject* name;
    PyObject* value;

    [[nodiscard]] bool is_unchanged() const { return PyDict_GetItem(space, name) == value; }
  };

  static PyObject* call(PyObject* owner, PyObject* /*none*/) {
    try {
      return PyBool_FromLong(
          static_cast<Guard*>(PyCapsule_GetPointer(owner, nullptr))->holds() ? 1 : 0);
    } catch (py::error_already_set& error) {
      error.restore();
      return nullptr;
    } catch (const std::bad_alloc&) {
      return PyErr_NoMemory();
    }
  }

  [[nodiscard]] bool holds() {
    return directory_.enter() && std::ranges::all_of(names_, &Name::is_unchanged) &&
           std::ranges::all_of(bindings_, &Bindings::are_unchanged) &&
           std::ranges::all_of(snapshots_, &Snapshot::is_unchanged);
  }

  Directory directory_;
  py::object held_;
  std::vector<const Bindings*> bindings_;
  std::vector<const Snapshot*> snapshots_;
  std::vector<Name> names_;
};

/// Here, since in Python another thread might draw between the read and the write.
void mark_twister(const py::handle& generator) {
  const py::object base = py::module_::import("_random").attr("Random");
  const py::list words(base.attr("getstate")(generator));
  if (words[words.size() - 1].cast<int>() == 0) return;
  words[0] = words[0].cast<std::uint32_t>() ^ 1U;
  base.attr("setstate")(generator, py::tuple(words));
}

}  // namespace

void bind_snapshots(py::module_& module) {
  py::class_<Snapshot>(module, "Snapshot")
      .def(py::init<const py::handle&, const py::object&, const py::object&, const py::iterable&>())
      .def("matches", &Snapshot::matches)
      .def("objects", &Snapshot::objects);
  py::class_<Bindings>(module, "Bindings")
      .def(py::init<const py::iterable&>())
      .def("are_unchanged", &Bindings::are_unchanged);
  module.def("guard", [](int directory, const py::list& bindings, const py::list& snapshots,
                         const py::list& names) {
    return Guard::as_function(std::make_unique<Guard>(directory, bindings, snapshots, names));
  });
  module.def("address_of", address_of);
  module.def("have_same_bytes", have_same_bytes);
  module.def("mark_twister", mark_twister);
}

}  // namespace fallow::python
