#pragma once

#include "client/python/native/binding.hpp"
#include "client/python/native/call_names.hpp"

namespace fallow::python {

/// How the input of a Python call begins. It lends its buffers to each such call, and their remote
/// spans follow its first few bytes. Calls keep it alive, and it keeps `held`, whose `name` is
/// theirs in errors.
struct Head {
  Head(std::string new_bytes, std::size_t first_remote_span, const py::list& buffers,
       const py::object& new_held)
      : bytes(std::move(new_bytes)),
        held(py::make_tuple(buffers, new_held)),
        task_name(new_held.attr("name").cast<std::string>()),
        name(bytes, task_name) {
    for (const py::handle buffer : buffers) {
      borrowed_spans.push_back(
          {View(buffer, View::Access::read).bytes(),
           first_remote_span + borrowed_spans.size() * detail::kRemoteSpanBytes});
    }
  }

  std::string bytes;
  std::vector<detail::BorrowedSpan> borrowed_spans;
  py::object held;
  std::string task_name;
  CallName name;
};

}  // namespace fallow::python
