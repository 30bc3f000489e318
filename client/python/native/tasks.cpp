// A lease's graph, for fallow.Ref and fallow.Actor; and on a worker, the start of each task.
#include <atomic>
#include <fallow/detail/graph.hpp>

#include "client/python/native/head.hpp"
// It needs Python.h first.
#include <structmember.h>

namespace fallow::python {
namespace {

using detail::TaskId;
using detail::TaskKind;

/// Python objects that the library's threads have let go of, which takes the GIL.
class Garbage {
 public:
  static std::shared_ptr<void> hold(py::object object) {
    return {object.release().ptr(), [](void* held) {
              const std::lock_guard lock(mutex);
              objects().push_back(static_cast<PyObject*>(held));
              is_filled = true;
            }};
  }

  static void collect() {
    if (!is_filled.load(std::memory_order_relaxed)) return;
    std::unique_lock lock(mutex);
    is_filled = false;
    const std::vector<PyObject*> taken = std::exchange(objects(), {});
    lock.unlock();
    for (PyObject* object : taken) Py_DECREF(object);
  }

 private:
  static std::vector<PyObject*>& objects() {
    static auto* all = new std::vector<PyObject*>();
    return *all;
  }

  static inline std::mutex mutex;
  static inline std::atomic<bool> is_filled{false};
};

struct Code {
  std::shared_ptr<const detail::TaskCode> code;
};

Code make_code(const py::object& head, const std::string& name, double timeout, int retries,
               bool repeatable) {
  const Head& native = head.cast<const Head&>();
  return {std::make_shared<detail::TaskCode>(
      detail::TaskCode{.options = {from_seconds(timeout), retries, repeatable},
                       .prefix = native.bytes,
                       .borrowed_spans = native.borrowed_spans,
                       .owner = Garbage::hold(head),
                       .name = name.empty() ? native.task_name : name})};
}

/// The base of fallow.Ref. It is not pybind11's, whose objects would be most of a task's cost.
struct HandleObject {
  PyObject base;
  PyObject* graph;
  PyObject* carried;
  detail::TaskGraph* releases_in;  ///< Null if another has the handle.
  TaskId id;
  bool may_be_edited;  ///< The script has its value, and that is mutable.
};

PyTypeObject* handle_type = nullptr;
PyTypeObject* ref_type = nullptr;

void free_handle(PyObject* object) {
  auto* handle = reinterpret_cast<HandleObject*>(object);
  if (handle->releases_in != nullptr) handle->releases_in->release(handle->id);
  Garbage::collect();
  Py_XDECREF(handle->graph);
  Py_XDECREF(handle->carried);
  PyTypeObject* type = Py_TYPE(object);
  type->tp_free(object);
  Py_DECREF(type);
}

py::object make_handle_type() {
  static std::array members{
      PyMemberDef{"_graph", T_OBJECT_EX, offsetof(HandleObject, graph), READONLY, nullptr},
      PyMemberDef{"_carried", T_OBJECT, offsetof(HandleObject, carried), READONLY, nullptr},
      PyMemberDef{"_id", T_ULONGLONG, offsetof(HandleObject, id), READONLY, nullptr},
      PyMemberDef{"_may_be_edited", T_BOOL, offsetof(HandleObject, may_be_edited), 0, nullptr},
      PyMemberDef{}};
  static std::array slots{PyType_Slot{Py_tp_dealloc, reinterpret_cast<void*>(free_handle)},
                          PyType_Slot{Py_tp_members, members.data()}, PyType_Slot{}};
  static PyType_Spec spec{"fallow._native.Handle", sizeof(HandleObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw py::error_already_set();
  handle_type = reinterpret_cast<PyTypeObject*>(type);
  return py::reinterpret_borrow<py::object>(type);
}

HandleObject* as_handle(const py::handle& object) {
  const bool is_one = PyObject_TypeCheck(object.ptr(), handle_type) != 0;
  return is_one ? reinterpret_cast<HandleObject*>(object.ptr()) : nullptr;
}

/// A result that is not copied.
struct MappedValue {
  detail::Value value;
  bool is_writable = false;
};

py::object to_python(const detail::Value& value) {
  if (value.actor != 0) return py::int_(value.actor);
  if (value.is_mapped) return py::cast(MappedValue{value});
  return py::bytes(reinterpret_cast<const char*>(value.bytes.data()), value.bytes.size());
}

detail::Fill fill_with(const Pieces& pieces) {
  return [&pieces](std::span<std::byte> room) { pieces.copy_to(room.data()); };
}

class Graph {
 public:
  explicit Graph(const Lease& lease) {
    const auto own = detail::GraphAccess::graph(lease);
    graph_ = own;
    own_ = own.get();
  }
  Graph() : graph_(detail::GraphAccess::current()) {}

  [[nodiscard]] detail::TaskGraph& any() const { return *graph_; }
  [[nodiscard]] detail::OwnTaskGraph& own() const {
    if (own_ == nullptr) throw py::type_error("only the executor's own process can do that");
    return *own_;
  }

  /// For what returns at once at the client. In a task, other tasks may run meanwhile.
  template <class Action>
  auto briefly(const Action& action) const {
    std::invoke_result_t<Action> result{};
    const auto run = [&] { result = action(); };
    own_ != nullptr ? run() : without_gil(run);
    return result;
  }

  /// Tries `attempt` with one limit after another, and lets Ctrl-C through between them.
  template <class Attempt>
  static bool patiently(std::optional<double> seconds, const Attempt& attempt) {
    const Time deadline = seconds ? Clock::now() + from_seconds(*seconds) : Time::max();
    for (bool has_ended = false;; check_signals()) {
      without_gil(
          [&] { has_ended = attempt(seconds ? std::min(time_until(deadline), kSlice) : kSlice); });
      if (has_ended || Clock::now() >= deadline) return has_ended;
    }
  }

  static py::object wrap(const py::handle& self, TaskId id, const py::handle& carried,
                         detail::TaskGraph* releases_in) {
    Garbage::collect();
    PyObject* object = ref_type->tp_alloc(ref_type, 0);
    if (object == nullptr) throw py::error_already_set();
    auto* handle = reinterpret_cast<HandleObject*>(object);
    handle->graph = self.inc_ref().ptr();
    handle->carried = carried.inc_ref().ptr();
    handle->releases_in = releases_in;
    handle->id = id;
    return py::reinterpret_steal<py::object>(object);
  }

  static py::object add(const py::handle& self, detail::TaskSpec& spec, const py::handle& carried) {
    const auto& graph = self.cast<const Graph&>();
    const TaskId id = graph.briefly([&] { return graph.any().submit(std::move(spec)); });
    return wrap(self, id, carried, &graph.any());
  }

  /// None unless the arguments are plain data, or Refs that need nothing but what `covered` has.
  /// Each Ref becomes an Ellipsis, which plain data never has.
  static py::object submit_plain(const py::handle& self, const Code& code, const py::tuple& args,
                                 const py::handle& kwargs, const py::tuple& shared,
                                 const py::handle& covered, const py::handle& carried,
                                 TaskId actor) {
    detail::TaskSpec spec{code.code, {}, {}, actor != 0 ? TaskKind::method : TaskKind::task};
    if (actor != 0) spec.inputs.push_back(actor);
    const py::tuple stripped(args.size());
    for (std::size_t place = 0; place < args.size(); ++place) {
      PyObject* argument = PyTuple_GET_ITEM(args.ptr(), place);
      if (const HandleObject* input = as_handle(argument)) {
        if (input->graph != self.ptr() || input->may_be_edited ||
            PySet_Contains(covered.ptr(), input->carried) != 1 ||
            std::ranges::count(spec.inputs, input->id) > 0)
          return py::none();
        spec.inputs.push_back(input->id);
        argument = Py_Ellipsis;
      } else if (argument == Py_Ellipsis) {
        return py::none();
      }
      PyTuple_SET_ITEM(stripped.ptr(), place, py::handle(argument).inc_ref().ptr());
    }
    py::object data = dump_plain_call(stripped, kwargs, shared);
    if (data.is_none()) return data;
    spec.arguments = data.cast<std::string_view>();
    return add(self, spec, carried);
  }

  static py::object submit(const py::handle& self, const Code& code, const py::handle& tail,
                           std::vector<TaskId> inputs, int kind, bool is_eager, bool is_lazy,
                           const py::handle& carried) {
    const Pieces pieces(tail);
    detail::TaskSpec spec{code.code,         std::string(pieces.size(), '\0'),
                          std::move(inputs), static_cast<TaskKind>(kind),
                          is_eager,          is_lazy};
    pieces.copy_to(reinterpret_cast<std::byte*>(spec.arguments.data()));
    return add(self, spec, carried);
  }

  static py::object put(const py::handle& self, const py::handle& data, const py::handle& carried) {
    detail::TaskGraph& graph = self.cast<const Graph&>().any();
    const Pieces pieces(data);
    TaskId id = 0;
    without_gil([&] { id = graph.put(pieces.size(), fill_with(pieces)); });
    return wrap(self, id, carried, &graph);
  }

  [[nodiscard]] py::object get(TaskId id, std::optional<double> seconds) const {
    std::optional<detail::Value> value;
    patiently(seconds,
              [&](Duration limit) { return (value = graph_->get(id, limit)).has_value(); });
    Garbage::collect();
    return value ? to_python(*value) : py::none();
  }

  /// Waits for all tasks. The results that none has used are then kept at the client, if `saves`.
  void finish(bool saves) const {
    without_gil([&] {
      own().wait_for_all(kForever);
      for (const TaskId id : saves ? own().find_unused() : std::vector<TaskId>()) {
        try {
          own().save(id, kForever);
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): `result` says so.
        }
        own().release(id);
      }
    });
  }

 private:
  std::shared_ptr<detail::TaskGraph> graph_;
  detail::OwnTaskGraph* own_ = nullptr;
};

py::handle task_hook;  // It is never let go of.

void run_task(detail::TaskCall& task, fallow_call* call) {
  const py::gil_scoped_acquire gil;
  const CurrentCallScope operating(call);
  const py::tuple inputs(task.inputs().size());
  for (std::size_t place = 0; place < task.inputs().size(); ++place)
    PyTuple_SET_ITEM(inputs.ptr(), place, to_python(task.inputs()[place]).release().ptr());
  py::object actor = py::none();
  if (task.kind() == TaskKind::actor) actor = py::list();
  if (task.kind() == TaskKind::method)
    actor = py::reinterpret_borrow<py::object>(static_cast<PyObject*>(task.actor_state().get()));
  py::object outcome;
  try {
    outcome =
        task_hook(py::memoryview::from_memory(task.payload().data(), std::ssize(task.payload())),
                  inputs, actor);
  } catch (const py::error_already_set& error) {
    throw std::runtime_error(error.what());
  }
  if (PyTuple_Check(outcome.ptr())) {
    const auto [summary, exception] = outcome.cast<std::pair<std::string, py::bytes>>();
    return task.raise(summary, View(exception, View::Access::read).bytes());
  }
  const Pieces result(outcome);
  result.copy_to(task.reserve(result.size(), 0).data());
  task.succeed(result.size());
  if (task.kind() != TaskKind::actor) return;
  task.actor_state() = {actor.release().ptr(), [](void* state) {
                          const py::gil_scoped_acquire own_gil;
                          Py_DECREF(static_cast<PyObject*>(state));
                        }};
}

void bind_graph(py::module_& module) {
  py::class_<Graph>(module, "Graph")
      .def(py::init<const Lease&>())
      .def(py::init<>())
      .def("submit_plain", &Graph::submit_plain)
      .def("submit", &Graph::submit)
      .def("put", &Graph::put)
      .def("get", &Graph::get)
      .def("finish", &Graph::finish)
      .def("borrow",
           [](const py::handle& self, TaskId id, const py::handle& carried) {
             return Graph::wrap(self, id, carried, nullptr);
           })
      .def("wait",
           [](const Graph& graph, TaskId id, std::optional<double> seconds) {
             return Graph::patiently(seconds,
                                     [&](Duration limit) { return graph.any().wait(id, limit); });
           })
      .def("join",
           [](const Graph& graph) { without_gil([&] { graph.any().wait_for_all(kForever); }); })
      .def("status",
           [](const Graph& graph, TaskId id) {
             return static_cast<int>(graph.briefly([&] { return graph.any().status(id); }));
           })
      .def("cancel",
           [](const Graph& graph, TaskId id) {
             return graph.briefly([&] { return graph.any().cancel(id); });
           })
      .def("cancel_all", [](const Graph& graph) { graph.own().cancel_all(); })
      .def("promise",
           [](const py::handle& self, const py::handle& carried) {
             detail::OwnTaskGraph& graph = self.cast<const Graph&>().own();
             return Graph::wrap(self, graph.promise(), carried, &graph);
           })
      .def("fulfil",
           [](const Graph& graph, TaskId id, const py::handle& data) {
             const Pieces pieces(data);
             without_gil([&] { graph.own().fulfil(id, pieces.size(), fill_with(pieces)); });
           })
      .def("reject",
           [](const Graph& graph, TaskId id, std::string raised) {
             graph.own().reject(id, {nullptr, std::move(raised)});
           })
      .def("name_of",
           [](const Graph& graph, TaskId id) {
             const detail::SharedName name = graph.own().name_of(id);
             return py::make_tuple(name.task, name.object, name.size);
           })
      .def("watch", [](const Graph& graph, TaskId id) { graph.own().watch(id); })
      .def("collect", [](const Graph& graph, double seconds) {
        std::vector<TaskId> ended;
        without_gil([&] { ended = graph.own().collect(from_seconds(seconds)); });
        return ended;
      });
}

}  // namespace

int answer_task(fallow_call* call) { return detail::GraphAccess::run(call, run_task); }

void bind_tasks(py::module_& module) {
  module.attr("Handle") = make_handle_type();
  module.def("set_ref_type", [](const py::type& type) {
    ref_type = reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr());
  });
  module.def("set_task_hook", [](const py::object& hook) { task_hook = hook.inc_ref(); });
  module.def("collect_garbage", Garbage::collect);
  py::class_<Code>(module, "Code").def(py::init(&make_code));
  py::class_<MappedValue>(module, "MappedValue", py::buffer_protocol())
      .def_buffer([](const MappedValue& mapped) {
        const auto* bytes = reinterpret_cast<const unsigned char*>(mapped.value.bytes.data());
        return py::buffer_info(const_cast<unsigned char*>(bytes), std::ssize(mapped.value.bytes),
                               !mapped.is_writable);
      })
      .def("writable", [](const MappedValue& mapped) {
        (void)mapped.value.make_writable();
        return MappedValue{mapped.value, true};
      });
  bind_graph(module);
}

}  // namespace fallow::python
