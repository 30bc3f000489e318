// Prints the error of each failing call. The tests find a line by the comment on it.
#include <fallow/client.hpp>
#include <iostream>

extern "C" int read_in_library(const int* where);

namespace solver {

int step(int index) { return std::vector<int>(2).at(static_cast<std::size_t>(index)); }

int crash(int /*index*/) { return read_in_library(nullptr) + 1; /* crash */ }

}  // namespace solver

void report(const char* name, const auto& action) {
  try {
    action();
  } catch (const fallow::Error& error) {
    std::cout << "== " << name << '\n' << error.what() << '\n';
  }
}

int main(int argc, char** argv) {
  fallow::serve_if_worker();
  auto lease = fallow::Client().lease({.sandbox = argv[1], .wrapper = argc > 2 ? argv[2] : ""});
  report("call", [&] { lease.call(solver::step, 7); });
  if (argc > 2) return 0;
  report("map", [&] {
    for (const auto& outcome : lease.map(std::views::iota(0, 3), solver::step)) outcome.get();
  });
  report("loop", [&] { (void)lease.parallel_for(0, 3, solver::step, 0, std::plus()); });
  report("crash", [&] { lease.call(solver::crash, 0); });
  const auto callers = std::make_unique<int>();
  const auto follow = [](std::uintptr_t address) {
    return *reinterpret_cast<volatile int*>(address); /* follow */
  };
  report("pointer", [&] { lease.call(follow, reinterpret_cast<std::uintptr_t>(callers.get())); });
}
