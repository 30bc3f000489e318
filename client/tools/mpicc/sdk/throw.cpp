// Linked into every C++ module. WASI's C++ library cannot unwind, and lacks these. With them, code
// that has `throw` and `try` builds, and runs until something is thrown.
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <exception>
#include <typeinfo>

namespace {

/// The Itanium ABI's description of a class that has one base.
struct DerivedType {
  const void* table;
  const char* name;
  const std::type_info* base;
};

bool is_a_standard_exception(const std::type_info* type) {
  const void* one_base = reinterpret_cast<const DerivedType&>(typeid(std::bad_exception)).table;
  while (*type != typeid(std::exception)) {
    const auto* derived = reinterpret_cast<const DerivedType*>(type);
    if (derived->table != one_base) return false;
    type = derived->base;
  }
  return true;
}

void say(const char* text) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, text, std::strlen(text));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,
// readability-redundant-declaration)
extern "C" {

[[gnu::weak]] void* __cxa_allocate_exception(std::size_t size) noexcept {
  return std::malloc(size);
}

[[gnu::weak]] void __cxa_free_exception(void* thrown) noexcept { std::free(thrown); }

[[gnu::weak, noreturn]] void __cxa_throw(void* thrown, std::type_info* type,
                                         void* (* /*destroy*/)(void*)) {
  say("an exception was thrown, and a Wasm module cannot catch one: ");
  say(is_a_standard_exception(type) ? static_cast<std::exception*>(thrown)->what() : type->name());
  say("\n");
  std::abort();
}

[[gnu::weak, noreturn]] void __cxa_rethrow() { std::abort(); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-redundant-declaration)
