#include "client/tools/image/bitcode.hpp"

#include <fmt/core.h>

#include "common/base/capture.hpp"
#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

constexpr Duration kCompileWithin = 1h;

/// The whole of `"key"="value"`, with the space before it.
std::string attribute_in(std::string_view line, const std::string& key) {
  const std::string start = " \"" + key + "\"=\"";
  const std::size_t at = line.find(start);
  return at == std::string_view::npos
             ? ""
             : std::string(line.substr(at, line.find('"', at + start.size()) + 1 - at));
}

void erase_text(std::string& line, const std::string& text) {
  if (const std::size_t at = line.find(text); at != std::string::npos) line.erase(at, text.size());
}

/// A node that nothing names is dropped when the text is read.
void drop_openmp_flag(std::vector<std::string>& lines) {
  const auto flag = std::ranges::find_if(lines, [](const std::string& line) {
    return line.starts_with('!') && line.find("!\"openmp\",") != std::string::npos;
  });
  if (flag == lines.end()) return;
  const std::string number = flag->substr(0, flag->find(' '));
  for (std::string& line : lines) {
    if (!line.starts_with("!llvm.module.flags")) continue;
    erase_text(line, number + ", ");
    if (line.ends_with(", " + number + "}")) line.replace(line.rfind(','), std::string::npos, "}");
  }
}

}  // namespace

std::string neutral_ir(std::string_view ir, const std::string& default_features) {
  std::vector<std::string> lines = split(ir, '\n');
  for (std::string& line : lines) {
    if (line.starts_with("source_filename = ")) line = "source_filename = \"unit\"";
    if (!line.starts_with("attributes #") ||
        attribute_in(line, "target-features") != default_features)
      continue;
    for (const char* key : {"target-cpu", "target-features", "tune-cpu"})
      erase_text(line, attribute_in(line, key));
  }
  if (ir.find("@__kmpc_") == std::string_view::npos) drop_openmp_flag(lines);
  return join(lines, "\n");
}

std::string Emitter::compile(const Unit& unit, const std::filesystem::path& work,
                             const std::string& source, std::string_view input) const {
  std::string flags = unit.flags;
  // It would freeze this machine's macros into the unit. The node adds it again.
  for (const std::string flag : {" -march=native", " -mcpu=native", " -mtune=native"}) {
    while (flags.find(flag) != std::string::npos) erase_text(flags, flag);
  }
  // What is optimised now, or emitted at -O0, never recovers.
  const std::string line = fmt::format(
      "cd {0} && {1} {2} -Isdk/include -O3 -fPIC -g0 -w -fno-lto -ffile-prefix-map={0}=. -Xclang "
      "-disable-llvm-passes -S -emit-llvm -o - -x {3} {4}",
      shell_word(work), shell_word(clang_), flags, unit.is_cxx ? "c++" : "c", source);
  return output_of({{"/bin/sh", "-c", line}}, kCompileWithin, input);
}

std::string Emitter::default_target_of(const Unit& unit, const std::filesystem::path& work) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = default_targets_.try_emplace(unit.flags);
  if (is_new)
    entry->second =
        attribute_in(compile(unit, work, "-", "void probe(void) {}\n"), "target-features");
  return entry->second;
}

std::string Emitter::emit(const Unit& unit, const std::filesystem::path& work) {
  const std::string text =
      neutral_ir(compile(unit, work, shell_word(unit.source), ""), default_target_of(unit, work));
  return output_of({{clang_, "-w", "-Xclang", "-disable-llvm-passes", "-c", "-emit-llvm", "-o", "-",
                     "-x", "ir", "-"}},
                   kCompileWithin, text);
}

}  // namespace fallow::pack
