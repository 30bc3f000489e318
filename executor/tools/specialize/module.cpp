#include "executor/tools/specialize/module.hpp"

#include <sys/wait.h>

#include <list>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/node/wasm_tools.hpp"
#include "executor/tools/specialize/compiled_header.hpp"
#include "executor/tools/specialize/glue.hpp"
#include "executor/tools/specialize/simd_fixes.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// A compiler's time and memory grow faster than its file does.
constexpr Bytes kModulePerFile = 48 * kKiB;
constexpr std::size_t kMostFiles = 256;

/// The first three keep Wasm's arithmetic and its stack overflows, and the fourth keeps a large
/// frame from stepping over the stack's end. We catch the faults ourselves.
constexpr const char* kCompilerFlags =
    "-ffp-contract=off -fno-strict-aliasing -fno-optimize-sibling-calls -fstack-clash-protection "
    "-O2 -fno-math-errno -fno-stack-protector -fPIC -fvisibility=hidden -std=gnu11 -DNDEBUG "
    "-Werror=implicit-function-declaration -DWASM_RT_SKIP_SIGNAL_RECOVERY=1 "
    "-DWASM_RT_NONCONFORMING_UNCHECKED_STACK_EXHAUSTION=1 -DWASM_RT_USE_MMAP=1 "
    "-DWASM_RT_MEMCHECK_GUARD_PAGES=1";

#if defined(__x86_64__)
constexpr const char* kForThisCpu = "-march=native";
constexpr const char* kFloatRegister = "x";
#elif defined(__aarch64__)
constexpr const char* kForThisCpu = "-mcpu=native";
constexpr const char* kFloatRegister = "w";
#else
constexpr const char* kForThisCpu = "-O2";
constexpr const char* kFloatRegister = "r";
#endif

node::WasmTools find_tools(const Environment& environment, const std::string& compiler) {
  node::WasmTools tools = node::WasmTools::find(environment);
  Words lacking;
  if (find_program(compiler, environment).empty()) lacking.emplace_back("cc");
  if (tools.simde.empty()) lacking.emplace_back("simde");
  if (tools.wasm2c.empty()) lacking.emplace_back("wasm2c");
  if (lacking.empty()) return tools;
  fail(ErrorCode::never_fits, "this machine lacks {}, and so cannot compile it. {}",
       join(lacking, ", "), node::how_to_get(lacking));
}

/// Only speed depends on these, so it is no matter if a later wasm2c writes something else.
std::string sped_up(std::string text) {
  const auto replace = [&](std::string_view old, const std::string& by) {
    for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += by.size())
      text.replace(at, old.size(), by);
  };
  // The memory never moves, but for all that the compiler knows any store may change its address.
  replace("#define MEM_ADDR_MEMOP(mem, addr, n) MEM_ADDR(mem, addr, n)",
          "extern uint8_t* const fallow_memory __attribute__((visibility(\"hidden\")));\n"
          "#define MEM_ADDR_MEMOP(mem, addr, n) (fallow_memory + (addr))");
  replace("MEM_ADDR(mem, addr, sizeof(t))", "MEM_ADDR_MEMOP(mem, addr, sizeof(t))");
  // A load must happen, so that it can trap; but a float need not go to an integer's register.
  replace("FORCE_READ_FLOAT(var) __asm__(\"\" ::\"r\"",
          fmt::format("FORCE_READ_FLOAT(var) __asm__(\"\" ::\"{}\"", kFloatRegister));
  return text;
}

/// wasm2c keeps to its first file the wrappers that `ref.func` names in any. This makes them
/// external, and returns their declarations.
std::string share_wrappers(const fs::path& first_file) {
  constexpr std::string_view kStatic = "\nstatic ";
  std::string text = read_file(first_file, ~Bytes{0});
  std::string declarations;
  for (std::size_t at = 0; (at = text.find(kStatic, at)) != std::string::npos;) {
    at += kStatic.size();
    const std::string head = text.substr(at, text.find_first_of("{\n", at) - at);
    if (head.find(" wrap_") >= head.find('(')) continue;
    text.replace(at - kStatic.size(), kStatic.size(), "\nextern ");
    declarations += head + ";\n";
  }
  if (!declarations.empty()) write_file(first_file, text);
  return declarations;
}

/// "module.wasm:0000123: error: WHAT" has an offset that is not the author's.
[[noreturn]] void refuse_as_wasm2c_did(const Error& error) {
  const std::string said = error.what();
  constexpr std::string_view kMark = "error: ";
  const std::size_t mark = said.find(kMark);
  if (mark == std::string::npos) throw error;
  const std::size_t start = mark + kMark.size();
  fail(ErrorCode::bad_code,
       "it is malformed, or uses a proposal that Fallow lacks: {}. Build it again, for wasm32-wasi",
       said.substr(start, said.find('\n', start) - start));
}

}  // namespace

void run_tools(const std::vector<Words>& commands, const std::string& what,
               const BuildEnvironment& build) {
  struct Job {
    Fd said;
    Child child;
  };
  Environment environment = build.environment;
  set_variable(environment, "TMPDIR=" + build.work.string());
  const Fd nothing = make_memfd("fallow-input");
  std::list<Job> running;
  for (auto next = commands.begin(); next != commands.end() || !running.empty();
       build.on_progress()) {
    while (next != commands.end() && running.size() < build.jobs) {
      Fd said = make_memfd("fallow-tool");
      Child child({*next++, environment, {nothing.get(), said.get(), said.get()}});
      running.push_back({std::move(said), std::move(child)});
    }
    running.front().child.wait(Clock::now() + 50ms);
    running.remove_if([&](Job& job) {
      const auto status = job.child.wait(Clock::now());
      if (status.value_or(0) == 0) return status.has_value();
      const std::string said = read_file(path_of(job.said.get())).substr(0, 2000);
      const bool lacks_memory = shell_status(*status) == 128 + SIGKILL ||
                                said.find("Killed") != std::string::npos ||
                                said.find("memory") != std::string::npos;
      fail(ErrorCode::bad_code, "{} {}{}:\n{}", what, describe_exit(*status),
           lacks_memory ? ", perhaps for lack of memory: give it more" : "",
           printable(trim(said), "\n\t"));
    });
  }
}

void compile_module(std::string_view module, const fs::path& library,
                    const BuildEnvironment& build) {
  Words compiler = split(value_of(build.environment, "CC"), ' ');
  std::erase(compiler, "");
  if (compiler.empty()) compiler = {"cc"};
  const node::WasmTools tools = find_tools(build.environment, compiler.front());
  compiler.front() = find_program(compiler.front(), build.environment);

  const fs::path& work = build.work;
  const wasm::ModuleInfo module_info = wasm::ModuleInfo::of(module);
  const std::string anonymous = module_info.anonymous(module);
  write_file(work / "module.wasm", anonymous);
  write_file(work / "glue.c", glue_for(module_info));
  write_file(work / "compiled.h", kCompiledHeader.front().second);
  // With only one, it would put the prelude elsewhere.
  const std::size_t files =
      std::clamp<std::size_t>(anonymous.size() / kModulePerFile, 2, kMostFiles);
  try {
    run_tools({{tools.wasm2c, work / "module.wasm", "--module-name=m", "-o", work / "module.c",
                fmt::format("--num-outputs={}", files)}},
              "wasm2c", build);
  } catch (const Error& error) {
    refuse_as_wasm2c_did(error);
  }
  const fs::path prelude = work / "module-impl.h";
  write_file(prelude, sped_up(read_file(prelude, ~Bytes{0})) + kSimdFixes +
                          share_wrappers(work / "module_0.c"));

  Words link = compiler;
  link.insert(link.end(), {"-shared", "-s", "-Wl,--no-undefined", "-o", library});
  std::ranges::copy(split(kCompilerFlags, ' '), std::back_inserter(compiler));
  // After the system's, since either folder may have headers of another C library.
  compiler.insert(compiler.end(),
                  {kForThisCpu, "-iquote", tools.prefix + "/include", "-iquote",
                   tools.prefix + "/share/wabt/wasm2c", "-idirafter", tools.simde, "-c"});
  std::vector<Words> commands;
  for (std::size_t file = 0; file <= files; ++file) {
    const std::string name = work / (file < files ? fmt::format("module_{}", file) : "glue");
    Words& command = commands.emplace_back(compiler);
    command.insert(command.end(), {name + ".c", "-o", name + ".o"});
    link.push_back(name + ".o");
  }
  link.emplace_back("-lm");
  run_tools(commands, "the C compiler", build);
  run_tools({link}, "the linker", build);
}

}  // namespace fallow::executor
