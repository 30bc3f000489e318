#include "common/wasm/module_info.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::wasm {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kMagic = "\0asm"sv;
constexpr std::string_view kVersionOne = "\1\0\0\0"sv;

// The limits that browsers agree on; but a table's entries are larger here.
constexpr Bytes kTableEntryBytes = 32;
constexpr std::uint32_t kMostEntries = 100'000;
constexpr std::uint32_t kMostFunctions = 1'000'000;
constexpr std::uint32_t kMostParameters = 1000;
constexpr std::uint32_t kMostTables = 16;
constexpr std::uint32_t kLongestTable = 1'000'000;
constexpr std::uint32_t kMostTableGrowth = 16384;
constexpr std::uint32_t kMostPages = 65536;

enum Section : std::uint8_t {
  kCustom,
  kTypes,
  kImports,
  kFunctions,
  kTables,
  kMemories,
  kGlobals,
  kExports,
  kStart,
};
constexpr std::array kSectionNames{"custom", "type",   "import",     "function", "table",
                                   "memory", "global", "export",     "start",    "element",
                                   "code",   "data",   "data count", "tag"};
/// Each section's place among the others.
constexpr std::array kSectionOrder{0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 12, 13, 11, 6};

enum ExportKind : std::uint8_t { kFunction, kTable, kMemory, kGlobal };
constexpr std::array kKindNames{"function", "table", "memory", "global", "tag"};

constexpr std::uint8_t kI32 = 0x7f;
constexpr std::uint8_t kFunctionReference = 0x70;
constexpr std::uint8_t kFunctionType = 0x60;

class Cursor {
 public:
  Cursor(std::string_view whole, std::string_view part, std::string where)
      : whole_(whole), rest_(part), where_(std::move(where)) {}

  [[nodiscard]] bool is_done() const { return rest_.empty(); }

  [[noreturn]] void refuse(const std::string& what) const {
    fail(ErrorCode::bad_code, "it is malformed: {} {}, at byte {}. Build or copy it again", where_,
         what, rest_.data() - whole_.data());
  }

  std::string_view bytes(std::size_t count) {
    if (count > rest_.size()) refuse("ends too soon");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint8_t byte() { return static_cast<std::uint8_t>(bytes(1).front()); }

  std::uint32_t number() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 35; shift += 7) {
      const std::uint8_t next = byte();
      value |= std::uint64_t{next & 0x7fU} << shift;
      if (next < 0x80 && value <= UINT32_MAX) return static_cast<std::uint32_t>(value);
    }
    refuse("has too large a number");
  }

  std::uint32_t count(std::uint32_t most, const char* what) {
    const std::uint32_t value = number();
    if (value > most)
      fail(ErrorCode::limit_exceeded, "it has {} {}, and the limit is {}", value, what, most);
    return value;
  }

  std::string name() { return std::string(bytes(number())); }

 private:
  std::string_view whole_;
  std::string_view rest_;
  std::string where_;
};

void each_section(std::string_view module, const auto& visit) {
  Cursor file(module, module, "the file");
  if (file.bytes(kMagic.size()) != kMagic) file.refuse("does not begin as a Wasm module does");
  if (file.bytes(kVersionOne.size()) != kVersionOne)
    fail(ErrorCode::bad_code,
         "it is a Wasm component, or of an unknown version. Build a module, for wasm32-wasi");
  for (int place = 0; !file.is_done();) {
    const std::uint8_t id = file.byte();
    if (id >= kSectionNames.size()) file.refuse(fmt::format("has a section of the kind {}", id));
    if (id != kCustom && std::exchange(place, kSectionOrder[id]) >= kSectionOrder[id])
      file.refuse(fmt::format("has its {} section out of order", kSectionNames[id]));
    visit(id, file.bytes(file.number()));
  }
}

class Parser {
 public:
  ModuleInfo parse(std::string_view module) {
    each_section(module, [&](std::uint8_t id, std::string_view part) {
      Cursor in(module, part, fmt::format("its {} section", kSectionNames[id]));
      switch (id) {
        case kCustom: return read_custom(in);
        case kTypes: read_types(in); break;
        case kImports: read_imports(in); break;
        case kFunctions: read_functions(in); break;
        case kTables: read_tables(in); break;
        case kMemories: read_memories(in); break;
        case kGlobals: return read_globals(in);
        case kExports: read_exports(in); break;
        case kStart: read_start(in); break;
        default: return;
      }
      if (!in.is_done()) in.refuse("goes on past its end");
    });
    if (is_object_)
      fail(ErrorCode::bad_code, "it is an object file, or a side module. Link it into a module");
    if (!foreign_.empty())
      fail(ErrorCode::bad_code, "it imports {}, and may import only functions", foreign_);
    if (!has_memory_) fail(ErrorCode::bad_code, "it has no memory. Build it for wasm32-wasi");
    return std::move(module_info_);
  }

 private:
  void read_custom(Cursor& in) {
    const std::string name = in.name();
    is_object_ = is_object_ || name == "linking" || name == "dylink.0";
  }

  static std::string read_values(Cursor& in) {
    constexpr std::string_view kCodes = "\x7f\x7e\x7d\x7c\x7b\x70\x6f";
    std::string letters;
    for (auto left = in.count(kMostParameters, "values in a signature"); left > 0; --left) {
      const std::size_t found = kCodes.find(static_cast<char>(in.byte()));
      if (found == std::string_view::npos) in.refuse("has an unknown type of value");
      letters += "iIfFvrr"sv[found];
    }
    return letters;
  }

  void read_types(Cursor& in) {
    for (auto left = in.count(kMostEntries, "types"); left > 0; --left) {
      if (in.byte() != kFunctionType) in.refuse("has a type that is no function's");
      const std::string parameters = read_values(in);
      module_info_.types.push_back(parameters + ":" + read_values(in));
    }
  }

  std::size_t read_type(Cursor& in) {
    const std::uint32_t type = in.number();
    if (type >= module_info_.types.size()) in.refuse("names a type that there is not");
    return function_types_.emplace_back(type);
  }

  void read_imports(Cursor& in) {
    for (auto left = in.count(kMostEntries, "imports"); left > 0; --left) {
      ModuleInfo::Import import{.module = in.name(), .name = in.name()};
      const std::uint8_t kind = in.byte();
      if (kind >= kKindNames.size()) in.refuse("has an import of an unknown kind");
      if (kind != kFunction) {
        foreign_ = fmt::format("the {} {}", kKindNames[kind], quote(import.full_name()));
        while (!in.is_done()) in.byte();
        return;
      }
      import.type = read_type(in);
      module_info_.imports.push_back(std::move(import));
    }
  }

  void read_functions(Cursor& in) {
    for (auto left = in.count(kMostFunctions, "functions"); left > 0; --left) read_type(in);
  }

  static ModuleInfo::Limits read_limits(Cursor& in, std::uint32_t most, const char* what) {
    const std::uint8_t flags = in.byte();
    if (flags > 1)
      fail(ErrorCode::bad_code,
           "it uses threads or 64-bit addresses. Build it for wasm32-wasi, without -pthread");
    const std::uint32_t least = in.count(most, what);
    return flags == 1 ? ModuleInfo::Limits{least, in.number()} : ModuleInfo::Limits{least};
  }

  void read_tables(Cursor& in) {
    for (auto left = in.count(kMostTables, "tables"); left > 0; --left)
      module_info_.tables.push_back(
          {in.byte(), read_limits(in, kLongestTable, "entries in a table")});
    module_info_.has_function_table =
        !module_info_.tables.empty() && module_info_.tables[0].type == kFunctionReference;
  }

  void read_memories(Cursor& in) {
    has_memory_ = in.count(1, "memories") == 1;
    if (has_memory_)
      module_info_.first_memory = read_limits(in, kMostPages, "pages").least * kPageBytes;
  }

  void read_globals(Cursor& in) {
    module_info_.has_stack_pointer = in.number() > 0 && in.byte() == kI32 && in.byte() == 1;
  }

  std::size_t type_of(std::uint32_t function, const Cursor& in) const {
    if (function >= function_types_.size()) in.refuse("names a function that there is not");
    return function_types_[function];
  }

  void read_exports(Cursor& in) {
    std::set<std::string> names;
    for (auto left = in.count(kMostEntries, "exports"); left > 0; --left) {
      ModuleInfo::Export entry{.name = in.name(), .kind = in.byte(), .index = in.number()};
      if (!names.insert(entry.name).second) in.refuse("has " + quote(entry.name) + " twice");
      if (entry.kind == kFunction && foreign_.empty()) entry.type = type_of(entry.index, in);
      module_info_.exports.push_back(std::move(entry));
    }
  }

  void read_start(Cursor& in) {
    const std::uint32_t index = in.number();
    if (!foreign_.empty()) return;
    if (module_info_.types[type_of(index, in)] != ":")
      in.refuse("names a function that has values");
    module_info_.exports.push_back({"", kFunction, index, type_of(index, in)});
    module_info_.has_start = true;
  }

  ModuleInfo module_info_;
  std::vector<std::uint32_t> function_types_;
  bool has_memory_ = false;
  bool is_object_ = false;
  /// An import that is no function. Saying that it is an object file helps more, if it is one.
  std::string foreign_;
};

std::string encoded(std::size_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>((number & 0x7f) | 0x80);
  return bytes + static_cast<char>(number);
}

std::uint32_t longest(const ModuleInfo::Limits& table) {
  return std::min(table.most, table.least + kMostTableGrowth);
}

std::string sized(std::string_view bytes) { return encoded(bytes.size()).append(bytes); }

}  // namespace

bool is_module(std::string_view bytes) { return bytes.starts_with(kMagic); }

std::string describe(const Signature& signature) {
  std::vector<std::string> sides;
  for (const std::string& side : split(signature, ':')) {
    constexpr std::array kNames{"i32", "i64", "f32", "f64", "v128", "ref"};
    std::vector<std::string> names;
    for (const char letter : side) names.emplace_back(kNames.at("iIfFvr"sv.find(letter)));
    sides.push_back("(" + join(names, ", ") + ")");
  }
  return join(sides, " -> ");
}

ModuleInfo ModuleInfo::of(std::string_view module) { return Parser().parse(module); }

Bytes ModuleInfo::table_bytes() const {
  Bytes total = 0;
  for (const Table& table : tables) total += longest(table.size) * kTableEntryBytes;
  return total;
}

std::optional<std::size_t> ModuleInfo::find(std::string_view name,
                                            const Signature& signature) const {
  const auto found = std::ranges::find(exports, name, &Export::name);
  if (found == exports.end()) return {};
  if (!found->type || types[*found->type] != signature)
    fail(ErrorCode::bad_code, "its export {} must be a function {}", quote(name),
         describe(signature));
  return found - exports.begin();
}

std::string ModuleInfo::anonymous(std::string_view module) const {
  std::string new_imports = encoded(imports.size());
  for (std::size_t i = 0; i < imports.size(); ++i)
    new_imports += sized("host") + sized(fmt::format("i{}", i)) + '\0' + encoded(imports[i].type);

  std::vector<Export> all = exports;
  for (std::size_t i = 0; i < all.size(); ++i) all[i].name = fmt::format("e{}", i);
  all.push_back({"memory", kMemory});
  if (has_function_table) all.push_back({"table", kTable});
  if (has_stack_pointer) all.push_back({"stack", kGlobal});
  std::string new_exports = encoded(all.size());
  for (const Export& entry : all)
    new_exports += sized(entry.name) + static_cast<char>(entry.kind) + encoded(entry.index);

  std::string new_tables = encoded(tables.size());
  for (const auto& [type, size] : tables)
    new_tables +=
        std::string{static_cast<char>(type), 1} + encoded(size.least) + encoded(longest(size));

  std::string result = std::string(kMagic).append(kVersionOne);
  each_section(module, [&](std::uint8_t id, std::string_view part) {
    if (id == kCustom || id == kStart) return;
    if (id == kImports) part = new_imports;
    if (id == kTables) part = new_tables;
    if (id == kExports) part = new_exports;
    result += static_cast<char>(id) + sized(part);
  });
  return result;
}

}  // namespace fallow::wasm
