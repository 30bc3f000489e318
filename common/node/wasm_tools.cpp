#include "common/node/wasm_tools.hpp"

#include <filesystem>

#include "common/base/text.hpp"

namespace fallow::node {

WasmTools WasmTools::find(const Environment& environment) {
  namespace fs = std::filesystem;
  std::vector<std::string> programs;
  for (const std::string& folder : split(value_of(environment, "PATH"), ':'))
    programs.push_back(folder + "/wasm2c");
  programs.push_back(installed_file("wasm2c"));
  if (const std::string given = value_of(environment, "WASM2C"); !given.empty())
    programs = {find_program(given, environment)};

  WasmTools tools;
  std::error_code ignored;
  for (const std::string& program : programs) {
    const fs::path real = fs::canonical(program, ignored);
    const fs::path prefix = real.parent_path().parent_path();
    // Releases that are too old lack this part of the runtime, and asking would take a process.
    if (real.empty() || !exists(prefix / "share/wabt/wasm2c/wasm-rt-mem-impl.c", ignored)) continue;
    tools = {real, prefix};
    break;
  }
  std::vector<std::string> folders = split(value_of(environment, "CPATH"), ':');
  folders.insert(folders.end(), {tools.prefix + "/include", "/usr/local/include", "/usr/include"});
  for (const std::string& folder : folders) {
    if (tools.simde.empty() && folder.starts_with('/') &&
        fs::exists(folder + "/simde/wasm/simd128.h", ignored))
      tools.simde = folder;
  }
  return tools;
}

std::string how_to_get(const std::vector<std::string>& features) {
  std::vector<std::string> steps;
  for (const std::string& feature : features) {
    if (feature == "cc") steps.emplace_back("a C compiler");
    if (feature == "simde") steps.emplace_back("SIMDe's headers (libsimde-dev)");
    if (feature == "wasm2c")
      steps.emplace_back(
          "wabt 1.0.39 or later (conda-forge has it), with its wasm2c in PATH or in WASM2C");
  }
  return "Install " + join(steps, "; and ");
}

}  // namespace fallow::node
