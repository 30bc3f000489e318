#include "client/tools/mpicc/compiler.hpp"

#include <algorithm>
#include <array>

#include "client/tools/mpicc/options.hpp"
#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/node/features.hpp"

namespace fallow::mpicc {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr const char* kTarget = "--target=wasm32-wasi";

constexpr const char* kForEveryFile =
    "-msimd128 -mbulk-memory -mnontrapping-fptoint -msign-ext -D_WASI_EMULATED_GETPID "
    "-D_WASI_EMULATED_MMAN -D_WASI_EMULATED_PROCESS_CLOCKS -D_WASI_EMULATED_SIGNAL";
/// The stack is as large as a native one, and comes first, so that it traps when it overflows.
constexpr const char* kStack = "-Wl,--stack-first,-z,stack-size=8388608";
constexpr const char* kLibraries =
    "-lwasi-emulated-getpid -lwasi-emulated-mman "
    "-lwasi-emulated-process-clocks -lwasi-emulated-signal -lc-printscan-long-double";

bool links(const Words& arguments) {
  constexpr std::array kEarlierEnds{"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"};
  return std::ranges::find_first_of(arguments, kEarlierEnds) == arguments.end() &&
         std::ranges::any_of(arguments, [](const std::string& word) {
           return !word.starts_with('-') || word == "-";
         });
}

std::string find_clang() {
  return value_of(node::NodeCapabilities::discover(current_environment(), false).build_environment,
                  "CLANG");
}

/// Debian's clang would take the machine's own headers for those that WASI lacks.
Words system_headers_of(const std::string& clang) {
  const std::string folder = "/usr/include/wasm32-wasi";
  std::error_code ignored;
  if (!fs::canonical(clang, ignored).string().starts_with("/usr/lib/llvm-")) return {};
  return {"--start-no-unused-arguments",
          "-nostdlibinc",
          "-stdlib++-isystem",
          folder + "/c++/v1",
          "-idirafter",
          folder,
          "--end-no-unused-arguments"};
}

int run(const Words& words) {
  return shell_status(Child({words}).wait(Clock::now() + kForever).value());
}

int run_clang(const std::string& clang, const Words& arguments, bool is_cxx) {
  const fs::path sdk =
      fs::path(installed_library(FALLOW_BIN_TO_LIB, "wasm/support.c")).parent_path();
  Words plain{clang, kTarget, "-isystem", sdk / "include"};
  append(plain, split(kForEveryFile, ' '));
  append(plain, system_headers_of(clang));
  Words command = plain;
  if (is_cxx) command.insert(command.begin() + 1, "--driver-mode=g++");
  append(command, without_native_options(arguments));
  if (std::erase(command, "-show") > 0) {
    std::ranges::transform(command, command.begin(), shell_word);
    fmt::print("{}\n", join(command, " "));
    return 0;
  }
  if (!links(arguments)) return run(command);

  if (std::ranges::count(arguments, "-fopenmp") > 0)
    notice("a module has one thread, so -fopenmp is left out");
  const TemporaryFolder folder;
  append(command, {"-x", "none"});
  for (const std::string name : {"support.c", "numbers.cpp", "throw.cpp"}) {
    if (name.ends_with(".cpp") && !is_cxx) continue;
    Words support = plain;
    append(support, {"-O2", "-c", sdk / name, "-o", folder.path() / (name + ".o")});
    if (const int status = run(support); status != 0) return status;
    command.push_back(support.back());
  }
  // Before the user's, whose size then wins.
  command.insert(command.begin() + 2, kStack);
  append(command, split(kLibraries, ' '));
  append(command, {"-Xlinker", "--allow-undefined-file=" + (sdk / "imports.txt").string()});
  if (std::ranges::count(arguments, "-shared") > 0) {
    command.emplace_back("-mexec-model=reactor");
  } else if (std::ranges::count(arguments, "-mexec-model=reactor") == 0) {
    // This one runs the constructors itself. Otherwise the linker has every export run them, and
    // the destructors too, so that each call of fallow_reallocate would reset the globals.
    append(command, {"-nostartfiles", "-l:crt1.o"});
  }
  // The C library's debugging information is most of a small module.
  const auto asks_for_debugging = [](const std::string& word) {
    return word.starts_with("-g") && word != "-g0";
  };
  if (std::ranges::none_of(arguments, asks_for_debugging)) command.emplace_back("-Wl,--strip-all");
  return run(command);
}

}  // namespace

std::string what_is_lacking(bool is_cxx) {
  const std::string clang = find_clang();
  if (clang.empty())
    return "there is no clang in PATH or in CLANG. Install clang-19, lld-19, wasi-libc, "
           "libclang-rt-19-dev-wasm32 and libc++-19-dev-wasm32; or name the WASI SDK's clang in "
           "CLANG";
  const auto ask = [&](const std::string& option) {
    return std::string(trim(output_of({{clang, kTarget, option}}, 20s)));
  };
  const std::string release = split(ask("-dumpversion"), '.').front();
  Words packages;
  if (find_program(ask("-print-prog-name=wasm-ld")).empty()) packages.push_back("lld-" + release);
  if (!fs::exists(ask("-print-libgcc-file-name")))
    packages.push_back("libclang-rt-" + release + "-dev-wasm32");
  const auto has_header = [&](const char* language, const char* name) {
    return run_aloud({{clang, kTarget, "-E", "-x", language, "-include", name, "/dev/null"}}, {},
                     false)
               .status == 0;
  };
  if (!has_header("c", "wasi/api.h")) packages.emplace_back("wasi-libc");
  if (is_cxx && !has_header("c++", "__config"))
    packages.push_back("libc++-" + release + "-dev-wasm32");
  if (packages.empty()) return "";
  return fmt::format("{} lacks parts for Wasm. Install {}; or name the WASI SDK's clang in CLANG",
                     printable(clang), join(packages, ", "));
}

int compile(const Words& arguments, bool is_cxx) {
  const std::string clang = find_clang();
  const int status = clang.empty() ? 1 : run_clang(clang, arguments, is_cxx);
  if (const std::string lacking = status == 0 ? "" : what_is_lacking(is_cxx); !lacking.empty())
    notice(lacking);
  return status;
}

}  // namespace fallow::mpicc
