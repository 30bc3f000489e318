#include "common/image/elf.hpp"

#include <elf.h>

#include <cstring>
#include <set>

#include "common/base/fail.hpp"

extern "C" const Elf64_Ehdr __ehdr_start;  // NOLINT: the linker's name for our own header.

namespace fallow::image {
namespace {

constexpr const char* kHowToBuild = "Build one with `cc -shared -fPIC`";
/// Many symbols may share one long name, so their copies need a bound of their own.
constexpr std::size_t kLongestSymbol = 4096;
constexpr std::size_t kMostEntries = 4096;

std::string_view part(std::string_view whole, std::uint64_t offset, std::uint64_t size) {
  if (offset > whole.size() || size > whole.size() - offset) {
    fail(ErrorCode::bad_code, "it is cut short or damaged. Build or copy it again");
  }
  return whole.substr(offset, size);
}

template <class T>
T entry(std::string_view table, std::uint64_t index) {
  T value{};
  std::memcpy(&value, part(table, index * sizeof value, sizeof value).data(), sizeof value);
  return value;
}

Elf64_Ehdr read_header(std::string_view library, bool may_be_program = false) {
  if (!library.starts_with(ELFMAG)) {
    fail(ErrorCode::bad_code, "it is {}, and a shared library is needed. {}",
         library.empty() ? "empty" : "not an ELF file", kHowToBuild);
  }
  const auto header = entry<Elf64_Ehdr>(library, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB) {
    fail(ErrorCode::bad_code,
         "it is not for a 64-bit little-endian machine. Build it for the nodes");
  }
  if (header.e_type != ET_DYN && (!may_be_program || header.e_type != ET_EXEC)) {
    fail(ErrorCode::bad_code, "it is {}, not a shared library. {}",
         header.e_type == ET_REL ? "an object file" : "a program", kHowToBuild);
  }
  return header;
}

std::string_view string_at(std::string_view table, std::uint64_t offset) {
  const std::string_view rest =
      table.substr(std::min<std::uint64_t>(offset, table.size()), kLongestSymbol);
  return rest.substr(0, rest.find('\0'));
}

/// The contents of the first section that `is_wanted`, given its header and name; and its strings.
std::pair<std::string_view, std::string_view> find_section(std::string_view library,
                                                           const auto& is_wanted,
                                                           bool may_be_program = false) {
  const Elf64_Ehdr header = read_header(library, may_be_program);
  const auto sections = part(library, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const auto contents = [&](unsigned index) {
    const auto section = entry<Elf64_Shdr>(sections, index);
    return part(library, section.sh_offset, section.sh_size);
  };
  for (unsigned i = 0; i < header.e_shnum; ++i) {
    const auto section = entry<Elf64_Shdr>(sections, i);
    if (is_wanted(section, string_at(contents(header.e_shstrndx), section.sh_name)))
      return {contents(i), contents(section.sh_link)};
  }
  return {};
}

auto section_of_type(std::string_view library, std::uint32_t type, bool may_be_program = false) {
  return find_section(
      library,
      [&](const Elf64_Shdr& section, std::string_view /*name*/) { return section.sh_type == type; },
      may_be_program);
}

bool is_exported_function(const Elf64_Sym& symbol) {
  const int type = ELF64_ST_TYPE(symbol.st_info);
  return (type == STT_FUNC || type == STT_GNU_IFUNC) && symbol.st_shndx != SHN_UNDEF &&
         ELF64_ST_BIND(symbol.st_info) != STB_LOCAL;
}

}  // namespace

std::vector<std::string> exported_functions(std::string_view library) {
  const Elf64_Ehdr header = read_header(library);
  // The loader would map a segment that is cut short, and the worker would die of SIGBUS.
  const auto segments = part(library, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  for (unsigned i = 0; i < header.e_phnum; ++i) {
    const auto segment = entry<Elf64_Phdr>(segments, i);
    if (segment.p_type == PT_LOAD) part(library, segment.p_offset, segment.p_filesz);
  }

  const auto [symbols, names] = section_of_type(library, SHT_DYNSYM);
  if (symbols.empty())
    fail(ErrorCode::bad_code, "it has no table of dynamic symbols. Strip it with `strip` at most");
  std::set<std::string_view> found;
  for (std::size_t i = 0; i < symbols.size() / sizeof(Elf64_Sym); ++i) {
    const auto symbol = entry<Elf64_Sym>(symbols, i);
    const std::string_view name = string_at(names, symbol.st_name);
    if (is_exported_function(symbol) && !name.empty() && name.size() < kLongestSymbol)
      found.insert(name);
  }
  return {found.begin(), found.end()};
}

std::string function_at(std::string_view file, std::uint64_t address) {
  for (const auto table : std::initializer_list<std::uint32_t>{SHT_SYMTAB, SHT_DYNSYM}) {
    const auto [symbols, names] = section_of_type(file, table, true);
    for (std::size_t i = 0; i < symbols.size() / sizeof(Elf64_Sym); ++i) {
      const auto symbol = entry<Elf64_Sym>(symbols, i);
      if (symbol.st_value == address && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
        return std::string(string_at(names, symbol.st_name));
    }
  }
  return "";
}

std::string architecture_of(std::string_view library) {
  switch (const unsigned machine = read_header(library).e_machine) {
    case EM_X86_64: return "x86_64";
    case EM_AARCH64: return "aarch64";
    case EM_PPC64: return "ppc64le";
    case EM_RISCV: return "riscv64";
    default: return fmt::format("elf{}", machine);
  }
}

bool is_for_this_machine(std::string_view library) {
  return read_header(library).e_machine == __ehdr_start.e_machine;
}

std::string_view section_of(std::string_view library, std::string_view name) {
  return find_section(library, [&](const Elf64_Shdr& /*section*/,
                                   std::string_view its) { return its == name; })
      .first;
}

std::vector<std::string> needed_libraries(std::string_view library) {
  const auto [entries, names] = section_of_type(library, SHT_DYNAMIC);
  std::vector<std::string> needed;
  for (std::size_t i = 0; i < std::min(entries.size() / sizeof(Elf64_Dyn), kMostEntries); ++i) {
    if (const auto item = entry<Elf64_Dyn>(entries, i); item.d_tag == DT_NEEDED)
      needed.emplace_back(string_at(names, item.d_un.d_val));
  }
  return needed;
}

std::vector<std::string> defined_versions(std::string_view library) {
  auto [rest, names] = section_of_type(library, SHT_GNU_verdef);
  std::vector<std::string> versions;
  while (!rest.empty() && versions.size() < kMostEntries) {
    const auto definition = entry<Elf64_Verdef>(rest, 0);
    versions.emplace_back(string_at(
        names,
        entry<Elf64_Verdaux>(part(rest, definition.vd_aux, sizeof(Elf64_Verdaux)), 0).vda_name));
    rest.remove_prefix(definition.vd_next == 0
                           ? rest.size()
                           : std::min<std::size_t>(definition.vd_next, rest.size()));
  }
  return versions;
}

}  // namespace fallow::image
