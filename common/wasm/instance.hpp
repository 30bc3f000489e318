#pragma once

#include <csetjmp>
#include <csignal>
#include <cstring>
#include <exception>
#include <functional>

#include "common/base/fail.hpp"
#include "common/base/handle.hpp"
#include "common/base/mapping.hpp"
#include "common/wasm/compiled.h"
#include "common/wasm/module_info.hpp"

namespace fallow::wasm {

/// A place in a module's memory.
using Address = std::uint32_t;

/// The module has done what it may not, or has exited.
class Trap : public Error {
 public:
  using Error::Error;

  std::optional<std::uint32_t> exit_status;
};

/// A compiled module, with its memory. All of them must be used by the process's first thread.
class Instance : NonMovable {
 public:
  /// `library` is what the module has been compiled to. `imports` must have the module's order by
  /// the time that it starts.
  Instance(ModuleInfo module_info, const std::string& library, Bytes most_memory);
  ~Instance();

  [[nodiscard]] const ModuleInfo& module_info() const { return module_info_; }
  std::vector<wasm_link> imports;

  /// Begins afresh, and runs the module's start function and `_initialize`.
  void start();
  /// Whether it has started, and has not trapped since.
  [[nodiscard]] bool is_whole() const { return is_whole_; }

  /// What went before is not to be blamed for a trap.
  void begin_call() {
    state_.was_refused_memory = 0;
    state_.last_import = UINT32_MAX;
  }

  // These throw a Trap, or what an import has thrown.

  /// Calls the export at that position, which must have that signature.
  template <class Result, class... Arguments>
  Result call(std::size_t position, Arguments... arguments) {
    return guarded([=, this] {
      using Entry = Result (*)(void*, Arguments...);
      return reinterpret_cast<Entry>(compiled_->exports[position])(state_.context, arguments...);
    });
  }
  void call_back(std::uint32_t function, const std::array<std::uint32_t, 4>& arguments);
  /// The module's own realloc. 0 if it has no room; with a size of 0 it frees.
  Address reallocate(Address old, std::uint64_t size);

  /// The memory never moves or shrinks, until the next start.
  [[nodiscard]] ByteSpan memory() const {
    return {reinterpret_cast<std::byte*>(state_.memory), *state_.memory_size};
  }
  [[nodiscard]] const wasm_state& state() const { return state_; }
  [[nodiscard]] ByteSpan at(std::uint64_t address, std::uint64_t size) const {
    if (size > memory().size() || address > memory().size() - size) refuse(address, size);
    return memory().subspan(address, size);
  }
  [[nodiscard]] std::string_view text_at(Address address, std::uint32_t size) const {
    return {reinterpret_cast<const char*>(at(address, size).data()), size};
  }
  template <class Value>
  [[nodiscard]] Value load(std::uint64_t address) const {
    Value value;
    std::memcpy(&value, at(address, sizeof value).data(), sizeof value);
    return value;
  }
  template <class Value>
  void store(std::uint64_t address, const Value& value) const {
    std::memcpy(at(address, sizeof value).data(), &value, sizeof value);
  }

  /// A trap that is about the import that is running.
  [[nodiscard]] Trap misuse(const std::string& what) const;
  /// Says that the memory has run out, at its limit.
  [[nodiscard]] std::string describe_shortage() const;

  /// Runs an import's body. An exception cannot pass through the module's frames, so it jumps them.
  template <class Body>
  static auto as_import(const Body& body) noexcept {
    try {
      return body();
    } catch (...) {
      innermost->instance.failure_ = std::current_exception();
    }
    siglongjmp(innermost->escape, 1);  // NOLINT(cert-err52-cpp)
  }

  /// Takes SIGSEGV back from a library that has claimed it, and passes on what is not a trap.
  static void catch_faults();

 private:
  /// One entry into a module.
  struct Visit : NonMovable {
    explicit Visit(Instance& entered) : instance(entered), outer(std::exchange(innermost, this)) {}
    ~Visit() { innermost = outer; }

    Instance& instance;
    Visit* outer;
    sigjmp_buf escape;
  };

  template <class Body>
  auto guarded(const Body& body) {
    Visit visit(*this);
    // The handler blocks no signal, so no mask needs saving, which would take a system call.
    if (sigsetjmp(visit.escape, 0) != 0) throw_failure();  // NOLINT(cert-err52-cpp)
    return body();
  }

  [[noreturn]] static void trap(wasm_fault fault);
  static void on_fault(int number, siginfo_t* fault, void* context);
  [[noreturn]] void throw_failure();
  [[noreturn]] void refuse(std::uint64_t address, std::uint64_t size) const;

  static inline Visit* innermost = nullptr;

  ModuleInfo module_info_;
  const wasm_compiled* compiled_ = nullptr;
  std::optional<std::size_t> reallocate_;
  wasm_state state_{};
  std::uint32_t stack_top_ = 0;
  bool is_whole_ = false;
  wasm_fault fault_ = WASM_OTHER_FAULT;
  std::exception_ptr failure_;
};

}  // namespace fallow::wasm
