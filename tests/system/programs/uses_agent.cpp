// A client and its lambdas share state, and it calls a named function.
#include <fallow/client.hpp>
#include <iostream>

int main() {
  fallow::serve_if_worker();
  const fallow::State state("cpp");
  const fallow::Lease lease = fallow::Client().lease({.workers = 2});
  const auto increment = [](int /*number*/) {
    const fallow::State same("cpp");
    const fallow::State::Lock lock = same.lock("n");
    same.put("n", std::to_string(std::stoi(same.get("n").value_or("0")) + 1));
    return lock.fence();
  };
  for (const auto& fence : lease.map(std::views::iota(0, 40), increment))
    state.put("fence " + std::to_string(fence.get()), "");
  state.put("large", std::string(100000, 0));
  const auto size = lease.call([] { return fallow::State("cpp").get("large").value().size(); });
  std::cout << state.add("n", 2) << ' ' << state.keys("fence").size() << ' ' << size << ' '
            << state.compare_and_set("n", "42", std::nullopt) << state.erase("n") << ' '
            << state.watch("n", std::nullopt, std::chrono::milliseconds(1)).value_or("none") << ' '
            << fallow::invoke("@echo", "hello");
}
