#include "executor/tools/wasm/builds.hpp"

#include <unistd.h>

#include "common/base/affinity.hpp"
#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "executor/cache/sandbox_paths.hpp"
#include "executor/tools/wasm/bridge_sources.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kCacheSize = 2 * kGiB;

/// It changes when the file does, or where a link to it leads.
std::string stamp_of(const fs::path& path) {
  std::error_code ignored;
  return fmt::format("{} {} {};", path.string(), fs::canonical(path, ignored).string(),
                     fs::last_write_time(path, ignored).time_since_epoch().count());
}

std::string variable(const char* name) { return environment_variable(name).value_or(""); }

ImageCache open_cache() {
  const std::string given = variable("FALLOW_WASM_CACHE");
  try {
    return ImageCache(given.empty() ? fmt::format("/var/tmp/fallow-wasm-{}", geteuid())
                                    : fs::absolute(given).string());
  } catch (const Error& error) {
    const std::string why = error.what();
    fail(error.code(), "{}. For fallow-wasm, set FALLOW_WASM_CACHE to a folder on the node", why);
  }
}

}  // namespace

Builds::Builds() : cache_(open_cache()) {}

std::string Builds::provide(const std::string& origin, const Compile& compile) {
  // The boot stands for the CPU too, should the folder be one that other nodes see.
  const std::string key = sha256(read_file("/proc/sys/kernel/random/boot_id") +
                                 stamp_of(fs::read_symlink("/proc/self/exe")) + origin)
                              .substr(0, 32);
  bool is_new = false;
  const auto fill = [&](const fs::path& folder) {
    const auto [work, lock] = cache_.make_temporary();
    compile(folder / kLibraryName,
            {current_environment(), work, static_cast<unsigned>(allowed_cpus().size())});
    remove_tree(work);
    is_new = true;
  };
  held_.push_back(cache_.provide(key, kCacheSize, fill, [] {}));
  if (is_new) (void)cache_.trim(kCacheSize);
  return cache_.files_of(key) / kLibraryName;
}

std::string Builds::module(const std::string& name, std::string_view bytes) {
  return provide("module " + sha256(bytes) + variable("CC"),
                 [&](const fs::path& library, const BuildEnvironment& environment) {
                   notice(fmt::format("compiling {} for this node, once", printable(name)));
                   compile_module(bytes, library, environment);
                 });
}

std::string Builds::bridge() {
  const std::string name = variable("MPICC").empty() ? "mpicc" : variable("MPICC");
  const std::string mpicc = find_program(name);
  if (mpicc.empty())
    fail(ErrorCode::bad_config,
         "it uses MPI, and there is no {} in PATH. Load the site's MPI, or name its C compiler in "
         "MPICC",
         quote(name));
  // On a Cray, modules change the MPI under one compiler.
  const std::string origin = "bridge " + stamp_of(mpicc) + stamp_of("/etc/ld.so.cache") +
                             variable("LD_LIBRARY_PATH") + ";" + variable("LOADEDMODULES");
  return provide(origin, [&](const fs::path& library, const BuildEnvironment& environment) {
    // As one unit, so that a call is inlined whole.
    std::string unit;
    for (const auto& [file, text] : kBridgeSources) {
      write_file(environment.work / file, text);
      if (file.ends_with(".c")) unit += fmt::format("#include \"{}\"\n", file);
    }
    write_file(environment.work / "all.c", unit);
    run_tools({{mpicc, "-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden",
                "-fno-strict-aliasing", environment.work / "all.c", "-o", library}},
              printable(mpicc) + ", which must be of MPI 3.0 or later,", environment);
  });
}

}  // namespace fallow::executor
