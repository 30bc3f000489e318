// The library in a program that is its own workers' code.
#include <unistd.h>

#include "client/code/own_program.hpp"
#include "client/task/task_host.hpp"
#include "common/worker/worker.hpp"

namespace fallow {
namespace {

[[noreturn]] void become_worker(std::span<const detail::Entry> entries, detail::Entry init) {
  // The destructors of the program's statics may take it that main has run.
  _exit(worker::resume_worker([&](const wire::Load& order) {
    client::set_worker_memory(order.memory);
    return worker::adopt_entries(order, entries, init);
  }));
}

}  // namespace

void serve_if_worker() {
  const client::OwnProgram& program = client::OwnProgram::scan();
  if (worker::is_launched()) become_worker(program.entries(), nullptr);
}

namespace detail {

void ProgramAccess::serve(Entry function, Entry init) {
  if (!worker::is_launched())
    fail(ErrorCode::invalid_argument, "only fallow-executor starts a worker");
  become_worker({&function, 1}, init);
}

std::size_t ProgramAccess::register_task(const std::type_info& name, Entry entry) {
  return client::OwnProgram::register_task(name, entry);
}

std::uint64_t ProgramAccess::locate(const void* function) {
  return client::OwnProgram::get().locate(function);
}

void ProgramAccess::check_capture(std::uintptr_t word) {
  if (!client::OwnProgram::is_mapped(word)) return;
  fail(ErrorCode::invalid_argument,
       "the lambda has captured a pointer ({:#x}), which points at nothing on a worker. It may be "
       "`this`, a span, a string_view, a char* or a function, or a member that was never "
       "initialised. Copy the values to local variables, or pass the data as an argument",
       word);
}

void* ProgramAccess::resolve(std::uint64_t location) {
  return client::OwnProgram::get().resolve(location);
}

}  // namespace detail
}  // namespace fallow
