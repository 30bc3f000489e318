#include "client/lib/elf.hpp"

#include <elf.h>

#include <cstring>
#include <set>

#include "common/base/fail.hpp"

namespace fallow::client {
namespace {

constexpr const char* kHowToBuild = "Build one with `cc -shared -fPIC`";
/// Many symbols may share one long name, so their copies need a bound of their own.
constexpr std::size_t kLongestSymbol = 4096;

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

Elf64_Ehdr read_header(std::string_view library) {
  if (!library.starts_with(ELFMAG)) {
    fail(ErrorCode::bad_code, "it is {}, and a shared library is needed. {}",
         library.empty() ? "empty" : "not an ELF file", kHowToBuild);
  }
  const auto header = entry<Elf64_Ehdr>(library, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB) {
    fail(ErrorCode::bad_code,
         "it is not for a 64-bit little-endian machine. Build it for the nodes");
  }
  if (header.e_type != ET_DYN) {
    fail(ErrorCode::bad_code, "it is {}, not a shared library. {}",
         header.e_type == ET_REL ? "an object file" : "a program", kHowToBuild);
  }
  return header;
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

  const auto sections = part(library, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (unsigned i = 0; i < header.e_shnum; ++i) {
    const auto section = entry<Elf64_Shdr>(sections, i);
    if (section.sh_type != SHT_DYNSYM) continue;
    const auto symbols = part(library, section.sh_offset, section.sh_size);
    const auto strings = entry<Elf64_Shdr>(sections, section.sh_link);
    const auto names = part(library, strings.sh_offset, strings.sh_size);
    std::set<std::string_view> found;
    for (std::size_t j = 0; j < symbols.size() / sizeof(Elf64_Sym); ++j) {
      const auto symbol = entry<Elf64_Sym>(symbols, j);
      if (!is_exported_function(symbol) || symbol.st_name >= names.size()) continue;
      const std::string_view name = names.substr(symbol.st_name, kLongestSymbol);
      if (const std::size_t end = name.find('\0'); end != std::string_view::npos) {
        found.insert(name.substr(0, end));
      }
    }
    return {found.begin(), found.end()};
  }
  fail(ErrorCode::bad_code, "it has no table of dynamic symbols. Strip it with `strip` at most");
}

}  // namespace fallow::client
