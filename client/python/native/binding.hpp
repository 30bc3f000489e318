#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <fallow/future.hpp>

#include "common/base/clock.hpp"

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
inline void heed_signals() {
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

inline Duration from_seconds(double seconds) {
  const std::chrono::duration<double> time(seconds);
  if (time >= kForever) return kForever;
  return seconds >= 0 ? std::chrono::ceil<Duration>(time) : Duration(-1);
}

void bind_calls(py::module_& module);

}  // namespace fallow::python
