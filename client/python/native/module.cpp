// fallow._native: what the Python package needs of the library. fallow/_native.pyi has its types.
#include <fallow/detail/graph.hpp>

#include "client/python/native/binding.hpp"
#include "client/python/native/call_names.hpp"
#include "common/base/fd.hpp"
#include "common/base/units.hpp"

namespace fallow::python {
namespace {

void raise_in_python(std::exception_ptr failure) {  // NOLINT(performance-unnecessary-value-param)
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const Error& error) {
    const py::object type = py::module_::import("fallow._errors").attr("Error");
    const py::object text = py::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    PyErr_SetObject(type.ptr(), type(static_cast<int>(error.code()), text).ptr());
  }
}

Lease open_lease(const py::dict& given, std::vector<std::string> command, std::string token,
                 std::optional<detail::Inheritance> inheritance, const py::object& on_stdout) {
  const LeaseOptions options = to_options(given);
  detail::Binding binding{std::move(token),       std::move(command),
                          "a Python call",        true,
                          check_signals_with_gil, false,
                          std::move(inheritance)};
  if (!binding.command.empty()) binding.name_call = CallName::find;
  read_option(given, "calls_per_worker", binding.calls_per_worker);
  // The caller keeps it alive, since the library's threads cannot let go of it.
  if (!on_stdout.is_none()) {
    binding.on_stdout = [write = py::handle(on_stdout)](std::uint64_t /*worker*/,
                                                        std::string_view bytes) {
      const py::gil_scoped_acquire gil;
      write(py::bytes(bytes.data(), bytes.size()));
    };
  }
  std::optional<Lease> lease;
  without_gil([&] { lease = detail::LeaseAccess::lease(Client(), options, binding); });
  return std::move(*lease);
}

CallOptions to_call_options(double timeout, int retries, bool repeatable) {
  return {from_seconds(timeout), retries, repeatable};
}

void bind_lease(py::module_& module) {
  py::class_<WorkerInfo>(module, "Worker", "A worker that can take calls.")
      .def_readonly("node", &WorkerInfo::node)
      .def_readonly("pid", &WorkerInfo::pid)
      .def_readonly("cpus", &WorkerInfo::cpus)
      .def_readonly("transport", &WorkerInfo::transport)
      .def_readonly("sandbox", &WorkerInfo::sandbox)
      .def_readonly("variant", &WorkerInfo::variant)
      .def_readonly("paused", &WorkerInfo::paused)
      .def("__repr__", [](const WorkerInfo& worker) {
        return py::str("<fallow.Worker {} on {}, over {}>")
            .format(worker.pid, worker.node, worker.transport);
      });

  py::class_<Buffer>(module, "Buffer", py::buffer_protocol(),
                     "Bytes that workers reach without a copy.")
      .def_buffer([](const Buffer& buffer) {
        return py::buffer_info(reinterpret_cast<unsigned char*>(buffer.data()),
                               static_cast<py::ssize_t>(buffer.size()));
      })
      .def("__len__", &Buffer::size)
      .def("__bytes__",
           [](const Buffer& buffer) { return py::bytes(buffer.text().data(), buffer.size()); })
      .def("__eq__",
           [](const py::object& buffer, const py::object& other) {
             return py::memoryview(buffer).attr("__eq__")(other);
           })
      .def("__repr__", [](const Buffer& buffer) {
        return py::str("<fallow.Buffer of {} bytes>").format(buffer.size());
      });

  py::class_<detail::Inheritance>(module, "Inheritance")
      .def(py::init(&detail::Inheritance::current));

  py::class_<Lease>(module, "Lease")
      .def(py::init(&open_lease), py::arg("options"), py::arg("command"), py::arg("token"),
           py::arg("inheritance") = py::none(), py::arg("on_stdout") = py::none(),
           py::keep_alive<1, 6>())
      .def("function",
           [](const Lease& lease, std::optional<std::string> name, double timeout, int retries,
              bool repeatable) {
             const CallOptions options = to_call_options(timeout, retries, repeatable);
             return name ? lease.function(*name, options)
                         : detail::LeaseAccess::function(lease, 0, options);
           })
      .def("buffer", &Lease::buffer)
      .def("attach", &Lease::attach)
      .def("id", &Lease::id)
      .def("token", &Lease::token)
      .def("ready_workers", &Lease::ready_workers)
      .def("workers",
           [](const Lease& lease) {
             std::vector<WorkerInfo> workers;
             without_gil([&] { workers = lease.workers(); });
             return workers;
           })
      .def("time_left",
           [](const Lease& lease) {
             std::chrono::duration<double> left{};
             without_gil([&] { left = lease.time_left(); });
             return left.count();
           })
      .def("release", [](Lease& lease) { without_gil([&] { lease.release(); }); });
}

// In a worker. Neither is ever let go of.
py::handle start_hook;
py::handle call_hook;

/// The GIL is free between calls, for any thread that the user's code has started.
template <class Use>
int run_hook(const py::handle& hook, fallow_call* call, const Use& use_result) {
  const py::gil_scoped_acquire gil;
  const CurrentCallScope operating(call);
  try {
    const py::object result =
        hook(py::memoryview::from_memory(call->input, static_cast<py::ssize_t>(call->input_size)));
    return use_result(result);
  } catch (const py::error_already_set& error) {
    return fallow_fail(call, error.what());
  }
}

int start_worker(fallow_call* call) {
  return run_hook(start_hook, call, [&](const py::object& result) {
    const auto problem = result.cast<std::string>();
    return problem.empty() ? 0 : fallow_fail(call, problem.c_str());
  });
}

int answer_call(fallow_call* call) {
  if (detail::GraphAccess::is_task(*call)) return answer_task(call);
  return run_hook(call_hook, call, [&](const py::object& result) {
    const Pieces reply(result);
    void* room = fallow_reply(call, reply.size());
    if (room == nullptr) return FALLOW_NO_ROOM;
    reply.copy_to(static_cast<std::byte*>(room));
    return 0;
  });
}

}  // namespace

LeaseOptions to_options(const py::dict& given) {
  LeaseOptions options;
  const auto read = [&](const char* name, auto& value) { read_option(given, name, value); };
  read("code", options.code);
  read("workers", options.workers);
  read("min_workers", options.min_workers);
  read("cores_per_worker", options.cores_per_worker);
  read("memory", options.memory);
  read("time_limit", options.time_limit);
  read("wait", options.wait);
  read("init", options.init);
  read("transport", options.transport);
  read("hot_for", options.hot_for);
  read("environment", options.environment);
  read("start_timeout", options.start_timeout);
  read("account", options.account);
  read("partition", options.partition);
  read("call_length", options.call_length);
  read("longest_pause", options.longest_pause);
  read("sandbox", options.sandbox);
  read("mounts", options.mounts);
  read("container", options.container);
  read("variant", options.variant);
  read("needs", options.needs);
  read("shared", options.shared);
  read("nodes", options.nodes);
  read("exclude", options.exclude);
  read("spread", options.spread);
  read("wrapper", options.wrapper);
  read("wait_for_debugger", options.wait_for_debugger);
  // A Python `submit` never blocks.
  options.max_queued = std::numeric_limits<int>::max();
  return options;
}

}  // namespace fallow::python

// NOLINTNEXTLINE: pybind11's macro.
PYBIND11_MODULE(_native, module) {
  using namespace fallow;
  using namespace fallow::python;
  py::register_local_exception_translator(raise_in_python);
  module.attr("VERSION") = FALLOW_VERSION;
  module.def("make_memfd", [](const char* name) { return make_memfd(name).release(); });
  module.def("parse_bytes", &parse_bytes);
  module.def("parse_seconds", [](std::string_view text) {
    return std::chrono::duration<double>(parse_duration(text)).count();
  });
  module.def("serve", [](const py::object& start, const py::object& call) {
    start_hook = start.inc_ref();
    call_hook = call.inc_ref();
    without_gil([] { detail::ProgramAccess::serve(answer_call, start_worker); });
  });
  bind_memory(module);
  bind_lease(module);
  bind_operations(module);
  bind_calls(module);
  bind_plain_data(module);
  bind_snapshots(module);
  bind_tasks(module);
  bind_agent(module);
}
