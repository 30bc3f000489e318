#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/units.hpp"

namespace fallow::wasm {

inline constexpr Bytes kPageBytes = 64 * kKiB;

/// Whether the bytes begin as a module's do.
bool is_module(std::string_view bytes);

/// A function's parameters, a colon, and its results: i and I for i32 and i64, f and F for f32 and
/// f64, v for a vector and r for a reference. "iI:i" takes an i32 and an i64, and gives an i32.
using Signature = std::string;

/// As the text format has it: "(i32, i64) -> i32".
std::string describe(const Signature& signature);

/// What a module needs and offers. Its code is left to wasm2c, which validates it.
struct ModuleInfo {
  struct Import {
    std::string module;
    std::string name;
    std::size_t type = 0;

    [[nodiscard]] std::string full_name() const { return module + "." + name; }
  };
  struct Export {
    std::string name;
    std::uint8_t kind = 0;
    std::uint32_t index = 0;
    std::optional<std::size_t> type{};  ///< Only a function has one.
  };

  struct Limits {
    std::uint32_t least = 0;
    std::uint32_t most = UINT32_MAX;
  };
  struct Table {
    std::uint8_t type = 0;
    Limits size;
  };

  std::vector<Signature> types;
  std::vector<Import> imports;
  /// The module's own, and then the start function if there is one.
  std::vector<Export> exports;
  std::vector<Table> tables;
  bool has_start = false;
  Bytes first_memory = 0;
  bool has_function_table = false;
  /// Its first global is what compilers make a stack pointer of.
  bool has_stack_pointer = false;

  /// Throws `bad_code`, with what is wrong and where.
  static ModuleInfo of(std::string_view module);

  /// The most that its tables can come to take, outside its memory.
  [[nodiscard]] Bytes table_bytes() const;

  /// The position in `exports`, if it has such a function. Throws if that has another signature.
  [[nodiscard]] std::optional<std::size_t> find(std::string_view name,
                                                const Signature& signature) const;

  /// The same module with none of its author's names, which would otherwise end up in C. Imports
  /// are host.i0 and so on; exports e0 and so on, "memory", and any "table" and "stack". Nothing
  /// runs when it is instantiated, and its tables, which are not in its memory, can grow only so
  /// far.
  [[nodiscard]] std::string anonymous(std::string_view module) const;
};

}  // namespace fallow::wasm
