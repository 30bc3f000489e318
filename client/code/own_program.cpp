#include "client/code/own_program.hpp"

#include <cxxabi.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>

#include "common/base/digest.hpp"
#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/mapping.hpp"
#include "common/base/text.hpp"
#include "common/image/elf.hpp"
#include "common/image/libraries.hpp"
#include "common/wire/limits.hpp"
#include "common/wire/program.hpp"

namespace fallow::client {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOwnFile = "/proc/self/exe";
constexpr int kOffsetBits = 36;
constexpr std::uint64_t kOffsetMask = (std::uint64_t{1} << kOffsetBits) - 1;

struct Registration {
  const std::type_info* name;
  detail::Entry entry;
};

std::vector<Registration>& registrations() {
  static std::vector<Registration> all;
  return all;
}

std::atomic<const OwnProgram*> surveyed{nullptr};

/// The C library belongs to the node's loader, and these others to its drivers.
bool travels(const std::string& name) {
  const image::Family family = image::family_of(name);
  return family != image::Family::glibc && family != image::Family::gpu_driver &&
         !image::is_of_verbs(name);
}

std::string identity_of(const struct stat& status) {
  return fmt::format("{} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

constexpr std::string_view kLoopType = "fallow::detail::IndexRange<";
constexpr std::string_view kFunctionType = "fallow::detail::PortableFunction<";

std::string demangled(const char* mangled) {
  const Handle<char, std::free> name(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr));
  return name ? name.get() : mangled;
}

std::string readable(const std::type_info& type) {
  const std::string text = demangled(type.name());
  if (text.starts_with(kLoopType)) return "parallel_for";
  if (text.starts_with(kFunctionType))
    return text.substr(kFunctionType.size(), text.size() - kFunctionType.size() - 1);
  return text.substr(0, limits::kName);
}

/// "solver::step" for the symbol of "solver::step[abi:cxx11](int, double)".
std::string name_in_source(const std::string& symbol) {
  // A C function's name, such as "f", may also be a type's code.
  if (!symbol.starts_with("_Z")) return symbol;
  std::string name = replace_all(demangled(symbol.c_str()), "[abi:cxx11]", "");
  name = replace_all(std::move(name), "(anonymous namespace)::", "");
  int depth = 0;
  for (std::size_t i = name.rfind(')') + 1; i-- > 0;) {
    if (name[i] == ')') ++depth;
    if (name[i] == '(' && --depth == 0) return name.substr(0, i);
  }
  return name;
}

}  // namespace

std::size_t OwnProgram::register_task(const std::type_info& name, detail::Entry entry) {
  if (surveyed != nullptr) return SIZE_MAX;
  registrations().push_back({&name, entry});
  return registrations().size() - 1;
}

const OwnProgram& OwnProgram::scan() {
  // Never destroyed: a static object's destructor may still make calls.
  static const auto* program = new OwnProgram();
  surveyed = program;
  return *program;
}

const OwnProgram& OwnProgram::get() {
  if (const OwnProgram* program = surveyed.load(std::memory_order_acquire)) return *program;
  fail(ErrorCode::invalid_argument,
       "set `code` to the path of a shared library, or to an image; or to run this program's own "
       "lambdas, call fallow::serve_if_worker() at the top of main");
}

OwnProgram::OwnProgram() {
  find_modules();
  const std::vector<Registration>& all = registrations();
  // Libraries may start in another order on a node.
  std::vector<std::pair<std::uint64_t, std::size_t>> order;
  for (std::size_t i = 0; i < std::min<std::size_t>(all.size(), limits::kFunctions); ++i)
    order.emplace_back(locate(reinterpret_cast<const void*>(all[i].entry)), i);
  std::ranges::sort(order);
  functions_.resize(order.size());
  for (const auto& [location, registered] : order) {
    functions_[registered] = static_cast<std::uint16_t>(entries_.size());
    entries_.push_back(all[registered].entry);
    names_.push_back(all[registered].name);
  }
}

void OwnProgram::find_modules() {
  const auto add = [](dl_phdr_info* info, std::size_t /*size*/, void* list) {
    auto& modules = *static_cast<std::vector<Module>*>(list);
    const bool is_executable = modules.empty();
    const std::string name = is_executable ? "" : fs::path(info->dlpi_name).filename().string();
    struct stat status{};
    const bool has_file = stat(is_executable ? kOwnFile : info->dlpi_name, &status) == 0;
    // The kernel's own has neither a file nor a folder.
    if (!is_executable && (!travels(name) || (!has_file && name == info->dlpi_name))) return 0;
    std::error_code ignored;
    Module module{is_executable ? fs::read_symlink(kOwnFile, ignored)
                                : fs::absolute(info->dlpi_name, ignored),
                  std::hash<std::string>()(name) & ~kOffsetMask, info->dlpi_addr, UINTPTR_MAX};
    module.identity = identity_of(status);
    for (const ElfW(Phdr) & segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD) continue;
      module.start = std::min(module.start, module.base + segment.p_vaddr);
      module.end = std::max(module.end, module.base + segment.p_vaddr + segment.p_memsz);
    }
    modules.push_back(std::move(module));
    return 0;
  };
  dl_iterate_phdr(add, &modules_);
}

void OwnProgram::refuse_latecomer() {
  fail(ErrorCode::unknown_function,
       "this lambda is in a library that was loaded after main began, which the workers do not "
       "have. Link the program against it");
}

std::uint64_t OwnProgram::locate(const void* function) const {
  const auto address = reinterpret_cast<std::uintptr_t>(function);
  for (const Module& module : modules_) {
    if (address >= module.start && address < module.end)
      return module.key | (address - module.base);
  }
  fail(ErrorCode::unknown_function,
       "this function is null, or in a library that does not travel with the program, such as the "
       "C library. Call it from a lambda");
}

void* OwnProgram::resolve(std::uint64_t location) const {
  const auto module = std::ranges::find(modules_, location & ~kOffsetMask, &Module::key);
  if (module == modules_.end())
    fail(ErrorCode::unknown_function, "the worker lacks the library that has this function");
  return reinterpret_cast<void*>(module->base + (location & kOffsetMask));  // NOLINT(*-int-to-ptr)
}

std::string OwnProgram::name_call(std::uint16_t function, std::span<const std::byte> input) {
  const OwnProgram& program = get();
  const std::string type = demangled(program.names_.at(function)->name());
  // A loop's body follows the type of its index.
  const bool is_loop =
      type.starts_with(kLoopType) && type.find(kFunctionType) == type.find(", ") + 2;
  std::uint64_t location = 0;
  if (!(is_loop || type.starts_with(kFunctionType)) || input.size() < sizeof location) return "";
  std::memcpy(&location, input.data(), sizeof location);

  // A million calls may be cancelled at once.
  static std::mutex mutex;
  static auto& known = *new std::map<std::uint64_t, std::string>();
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known.try_emplace(location);
  if (is_new) entry->second = program.name_at(location);
  return is_loop && !entry->second.empty() ? "parallel_for of " + entry->second : entry->second;
}

std::string OwnProgram::name_at(std::uint64_t location) const {
  const auto module = std::ranges::find(modules_, location & ~kOffsetMask, &Module::key);
  if (module == modules_.end()) return "";
  const std::uint64_t offset = location & kOffsetMask;
  const Fd file(
      open(module == modules_.begin() ? kOwnFile : module->path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string symbol;
  try {
    struct stat status{};
    if (fstat(file.get(), &status) == 0 && identity_of(status) == module->identity) {
      const Mapping bytes =
          Mapping::shared(file.get(), 0, file_size(file.get()), Mapping::Access::read);
      symbol =
          image::function_at({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, offset);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is then named by its place.
  }
  if (!symbol.empty()) return name_in_source(symbol);
  return fmt::format("{}+{:#x}", fs::path(module->path).filename().string(), offset);
}

bool OwnProgram::is_mapped(std::uintptr_t address) {
  unsigned char is_resident = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return mincore(reinterpret_cast<void*>(address - address % page_size()), 1, &is_resident) == 0;
}

std::string OwnProgram::fingerprint() const {
  std::string places = std::to_string(modules_.front().end - modules_.front().start);
  for (std::size_t i = 0; i < entries_.size(); ++i)
    places += fmt::format(" {} {}", locate(reinterpret_cast<const void*>(entries_[i])),
                          names_[i]->name());
  return sha256(places);
}

const CodeFile& OwnProgram::code() const {
  static const auto* code = new CodeFile(read_code());
  return *code;
}

CodeFile OwnProgram::read_code() const {
  CodeFile code{.name = modules_.front().path, .path = modules_.front().path, .is_program = true};
  wire::Program program{{program_invocation_name}};
  std::vector<Fd> files;
  Bytes total = 0;
  for (const Module& module : modules_) {
    files.emplace_back(open(files.empty() ? kOwnFile : module.path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status{};
    if (fstat(files.back().get(), &status) != 0 ||
        (files.size() > 1 && identity_of(status) != module.identity)) {
      fail(ErrorCode::bad_code,
           "{} cannot be read, or has changed since the program started. Start it again",
           quote(module.path));
    }
    program.files.push_back({module.path, static_cast<std::uint64_t>(status.st_size)});
    total += program.files.back().size;
  }
  std::string bytes = wire::encode(program);
  if (total + bytes.size() > limits::kCode) {
    fail(ErrorCode::limit_exceeded,
         "the program and its libraries come to {}, and the limit is {}. Strip them, or put the "
         "functions in a library of their own",
         format_bytes(total), format_bytes(limits::kCode));
  }
  bytes.reserve(total + bytes.size());
  for (std::size_t i = 0; i < files.size(); ++i)
    bytes += read_all(files[i].get(), limits::kCode, quote(modules_[i].path));
  for (const std::type_info* name : names_) code.functions.push_back(readable(*name));
  code.digest = sha256(bytes);
  code.bytes = std::make_shared<std::string>(std::move(bytes));
  return code;
}

CodeFile code_of_command(const std::vector<std::string>& command, const std::string& function) {
  return {.name = command.at(0),
          .bytes = std::make_shared<std::string>(wire::encode(wire::Program{command})),
          .functions = {function},
          .is_program = true};
}

}  // namespace fallow::client
