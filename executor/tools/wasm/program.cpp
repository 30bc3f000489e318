#include "executor/tools/wasm/program.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"
#include "executor/tools/wasm/bridge/guest.h"
#include "executor/tools/wasm/builds.hpp"

namespace fallow::executor {
namespace {

constexpr const char* kMpiModule = "mpi1";

/// The bridge's callbacks have no context, and a process runs one program.
struct {
  std::string name;
  wasm::Instance* instance = nullptr;
  void (*end_job)(int status) = nullptr;
} running;

[[noreturn]] void end_by(const Error& error) {
  notice(fmt::format("{} failed: {}", printable(running.name), error.what()));
  if (running.end_job != nullptr) running.end_job(1);
  _exit(1);
}

/// Nothing may be thrown through MPI's frames.
auto or_end(const auto& body) noexcept {
  try {
    return body();
  } catch (const std::exception& failure) {
    end_by(as_error(failure));
  }
}

/// Loads the bridge, and adds what the module wants of it.
mpi_guest* offer_mpi(const wasm::ModuleInfo& module_info, Builds& builds,
                     std::vector<wasm::Offer>& offers) {
  if (std::ranges::count(module_info.imports, kMpiModule, &wasm::ModuleInfo::Import::module) == 0)
    return nullptr;
  // Some MPIs' plug-ins count on finding their library's symbols.
  void* bridge = dlopen(builds.bridge().c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (bridge == nullptr)
    fail(ErrorCode::system,
         "the site's MPI cannot be loaded: {}. Put its folder in LD_LIBRARY_PATH", dlerror());
  for (const wasm::ModuleInfo::Import& import : module_info.imports) {
    const wasm::Signature& signature = module_info.types[import.type];
    const bool takes_integers = signature == std::string(signature.find(':'), 'i') + ":i";
    if (import.module != kMpiModule || (!takes_integers && signature != ":F") ||
        import.name.find('\0') != std::string::npos)
      continue;
    const std::string symbol = fmt::format(
        "fallow_{}_{}", import.name, takes_integers ? std::to_string(signature.size() - 2) : "F");
    if (void* address = dlsym(bridge, symbol.c_str()))
      offers.push_back(
          {kMpiModule, import.name, signature, {reinterpret_cast<wasm_entry>(address), nullptr}});
  }
  running.end_job = reinterpret_cast<void (*)(int)>(dlsym(bridge, "fallow_end_job"));
  return static_cast<mpi_guest*>(dlsym(bridge, "fallow_guest"));
}

void after_init(int ranks) {
  // UCX and PSM take SIGSEGV for their backtraces.
  wasm::Instance::catch_faults();
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    const int started = to_number<int>(environment_variable(name).value_or("")).value_or(1);
    if (ranks == 1 && started > 1)
      notice(fmt::format(
          "{} ranks were started, and MPI sees one. Name the launcher's own mpicc in MPICC",
          started));
  }
}

mpi_guest guest_of(wasm::Instance& instance) {
  running.instance = &instance;
  return {&instance.state().memory,
          &instance.state().memory_size,
          [](const char* why) { end_by(running.instance->misuse(why)); },
          [](std::uint32_t function, const std::uint32_t* values) {
            or_end([&] {
              running.instance->call_back(function, {values[0], values[1], values[2], values[3]});
            });
          },
          [](std::uint32_t old, std::uint64_t size) {
            return or_end([&] { return running.instance->reallocate(old, size); });
          },
          [](int ranks) { or_end([=] { after_init(ranks); }); }};
}

int run_module(wasm::Wasi::Setting setting, Bytes most_memory) {
  std::string bytes = read_file(running.name, limits::kCode);
  if (!wasm::is_module(bytes))
    fail(ErrorCode::bad_code, "it is no Wasm module. Build it with fallow-mpicc or fallow-mpicxx");
  const wasm::ModuleInfo module_info = wasm::ModuleInfo::of(bytes);
  const auto entry = module_info.find("_start", ":");
  if (!entry)
    fail(ErrorCode::bad_code, "it has no main. Call a module's functions with `fallow invoke`");

  Builds builds;
  std::vector<wasm::Offer> mpi;
  mpi_guest* guest = offer_mpi(module_info, builds, mpi);
  const auto link_to = [&](wasm::Wasi* wasi) {
    std::vector<wasm::Offer> offers = wasm::Wasi::offers(wasi);
    offers.insert(offers.end(), mpi.begin(), mpi.end());
    return link(module_info, offers);
  };
  link_to(nullptr);  // Before the wait for the compiler.
  wasm::Instance instance(module_info, builds.module(running.name, std::exchange(bytes, {})),
                          most_memory);
  wasm::Wasi wasi(instance, std::move(setting));
  instance.imports = link_to(&wasi);
  if (guest != nullptr) *guest = guest_of(instance);

  int status = 0;
  try {
    instance.start();
    instance.call<void>(*entry);
  } catch (const wasm::Trap& trap) {
    if (!trap.exit_status) end_by(trap);
    status = static_cast<int>(*trap.exit_status);
  }
  // MPI's own handlers may still use the module's memory.
  std::exit(status);
}

}  // namespace

int run_program(wasm::Wasi::Setting setting, Bytes most_memory) {
  running.name = setting.arguments.front();
  try {
    return run_module(std::move(setting), most_memory);
  } catch (const Error& error) {
    fail(error.code(), "cannot run {}: {}", quote(running.name), error.what());
  }
}

}  // namespace fallow::executor
