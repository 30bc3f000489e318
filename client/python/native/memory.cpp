#include <fallow/memory.hpp>

#include "client/python/native/binding.hpp"

namespace fallow::python {
namespace {

Memory open_memory(const py::dict& given) {
  MemoryOptions options;
  const auto read = [&](const char* name, auto& value) { read_option(given, name, value); };
  read("size", options.size);
  read("parts", options.parts);
  read("headroom", options.headroom);
  read("time_limit", options.time_limit);
  read("wait", options.wait);
  read("transport", options.transport);
  read("account", options.account);
  read("partition", options.partition);
  read("nodes", options.nodes);
  read("exclude", options.exclude);
  std::optional<Memory> memory;
  without_gil([&] {
    memory =
        detail::LeaseAccess::lease_memory(Client(), options, {.meanwhile = check_signals_with_gil});
  });
  return std::move(*memory);
}

std::optional<double> await_notice(const Memory& memory, std::optional<double> seconds) {
  const Time deadline = seconds ? Clock::now() + from_seconds(*seconds) : Time::max();
  for (std::optional<Duration> left;; check_signals()) {
    without_gil([&] { left = memory.wait_for_notice(std::min(time_until(deadline), kSlice)); });
    if (left) return std::chrono::duration<double>(*left).count();
    if (Clock::now() >= deadline) return {};
  }
}

}  // namespace

void bind_memory(py::module_& module) {
  py::class_<Memory>(module, "Memory")
      .def(py::init(&open_memory))
      .def("size", &Memory::size)
      .def("id", &Memory::id)
      .def("buffer", &Memory::buffer)
      .def("read",
           [](const Memory& memory, std::uint64_t offset, const py::handle& into) {
             const View view(into, View::Access::write);
             without_gil([&] { memory.read(offset, view.bytes()); });
           })
      .def("write",
           [](const Memory& memory, std::uint64_t offset, const py::handle& from) {
             const View view(from, View::Access::read);
             without_gil([&] { memory.write(offset, view.bytes()); });
           })
      .def("wait_for_notice", await_notice)
      .def("extend",
           [](const Memory& memory, double seconds) {
             without_gil([&] { memory.extend(from_seconds(seconds)); });
           })
      .def("release", [](Memory& memory) { without_gil([&] { memory.release(); }); });
}

}  // namespace fallow::python
