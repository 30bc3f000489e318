#include "common/wasm/instance.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <array>

#include "common/base/text.hpp"

namespace fallow::wasm {
namespace {

/// A 32-bit address plus a 32-bit offset. All of it faults, except for the memory.
constexpr Bytes kReach = 8 * kGiB;
/// Jobs often have no limit, and a runaway recursion would then take all of their memory.
constexpr Bytes kMostStack = 8 * kMiB;
constexpr Bytes kStackForImports = 256 * kKiB;
/// A leaf function may use this much of the module's own stack without moving its pointer.
constexpr std::uint32_t kRedZone = 128;

constexpr std::array kFaultNames{"out of bounds memory access",
                                 "stack overflow",
                                 "unreachable, as after abort or a failed assert",
                                 "integer divide by zero",
                                 "integer overflow",
                                 "invalid conversion to integer",
                                 "indirect call to no function, or to one of another type",
                                 "an unknown fault"};

struct sigaction earlier_action;

/// The lowest address that this thread's stack can grow to.
std::uintptr_t limit_stack() {
  rlimit limit{};
  getrlimit(RLIMIT_STACK, &limit);
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur, kMostStack);
  setrlimit(RLIMIT_STACK, &limit);
  pthread_attr_t attributes;
  if (const int error = pthread_getattr_np(pthread_self(), &attributes); error != 0)
    fail_errno("find the stack", error);
  void* bottom = nullptr;
  std::size_t size = 0;
  pthread_attr_getstack(&attributes, &bottom, &size);
  pthread_attr_destroy(&attributes);
  return reinterpret_cast<std::uintptr_t>(bottom);
}

/// wasm2c's runtime would abort.
void check_address_space() {
  void* trial = mmap(nullptr, kReach, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (trial == MAP_FAILED)
    fail(ErrorCode::system,
         "a module needs {} of address space, and cannot have it. Raise `ulimit -v`",
         format_bytes(kReach));
  munmap(trial, kReach);
}

}  // namespace

Instance::Instance(ModuleInfo module_info, const std::string& library, Bytes most_memory)
    : module_info_(std::move(module_info)),
      reallocate_(module_info_.find("fallow_reallocate", "ii:i")) {
  state_.trap = trap;
  state_.stack_floor = limit_stack() + kStackForImports;
  // A usual module's tables are too small to count.
  const Bytes tables = module_info_.table_bytes() / kMiB * kMiB;
  if (module_info_.first_memory + tables > most_memory)
    fail(ErrorCode::out_of_memory, "it starts with {} of memory, and may have {}. Give it more",
         format_bytes(module_info_.first_memory + tables), format_bytes(most_memory));
  state_.most_pages = std::min(most_memory - tables, 4 * kGiB) / kPageBytes;
  check_address_space();
  void* loaded = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (loaded != nullptr) compiled_ = static_cast<wasm_compiled*>(dlsym(loaded, "fallow_compiled"));
  if (compiled_ == nullptr) fail(ErrorCode::system, "its compiled form is unusable: {}", dlerror());
  catch_faults();
}

Instance::~Instance() { compiled_->dispose(); }

void Instance::start() {
  is_whole_ = false;
  compiled_->dispose();
  state_.imports = imports.data();
  state_.stack_pointer = nullptr;
  begin_call();
  guarded([this] { compiled_->instantiate(&state_); });
  if (state_.stack_pointer != nullptr) stack_top_ = *state_.stack_pointer;
  is_whole_ = true;
  if (module_info_.has_start) call<void>(module_info_.exports.size() - 1);
  if (const auto initialize = module_info_.find("_initialize", ":")) call<void>(*initialize);
}

void Instance::call_back(std::uint32_t function, const std::array<std::uint32_t, 4>& arguments) {
  const std::uint32_t caller = state_.last_import;
  guarded([&] { compiled_->call_back(function, arguments.data()); });
  state_.last_import = caller;
}

Address Instance::reallocate(Address old, std::uint64_t size) {
  if (size > state_.most_pages * kPageBytes || size > UINT32_MAX || !reallocate_) return 0;
  const std::uint32_t was_refused = state_.was_refused_memory;
  const auto address = call<Address>(*reallocate_, old, static_cast<std::uint32_t>(size));
  state_.was_refused_memory = was_refused;  // The module has not been told.
  return address;
}

// Traps.

void Instance::trap(wasm_fault fault) {
  innermost->instance.fault_ = fault;
  siglongjmp(innermost->escape, 1);  // NOLINT(cert-err52-cpp)
}

void Instance::on_fault(int number, siginfo_t* fault, void* /*context*/) {
  if (innermost != nullptr && fault->si_code > 0) {
    const wasm_state& state = innermost->instance.state_;
    const auto address = reinterpret_cast<std::uintptr_t>(fault->si_addr);
    const auto memory = reinterpret_cast<std::uintptr_t>(state.memory);
    if (memory != 0 && address - memory < kReach) trap(WASM_OUT_OF_BOUNDS);
    if (state.stack_floor - address < kStackForImports + 2 * kMiB) trap(WASM_STACK_OVERFLOW);
  }
  // A fault comes again by itself.
  sigaction(number, &earlier_action, nullptr);
  if (fault->si_code <= 0) (void)raise(number);
}

void Instance::catch_faults() {
  static std::array<std::byte, 256 * kKiB> spare_stack;
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_flags = 0, .ss_size = spare_stack.size()};
  check_system(sigaltstack(&stack, nullptr), "give signals a stack");
  struct sigaction action{};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  struct sigaction before{};
  sigaction(SIGSEGV, &action, &before);
  if (before.sa_sigaction != on_fault) earlier_action = before;
}

void Instance::throw_failure() {
  is_whole_ = false;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  // The module's own stack is at the bottom of its memory, so one that overflows wraps around.
  if (fault_ == WASM_OUT_OF_BOUNDS && state_.stack_pointer != nullptr && stack_top_ > kRedZone &&
      (*state_.stack_pointer < kRedZone || *state_.stack_pointer > memory().size()))
    fault_ = WASM_STACK_OVERFLOW;
  const std::string what = std::string("it trapped: ") + kFaultNames.at(fault_);
  if (state_.was_refused_memory == 0) throw Trap(ErrorCode::trapped, what);
  throw Trap(ErrorCode::out_of_memory, what + ". Before that, " + describe_shortage());
}

std::string Instance::describe_shortage() const {
  const Bytes most = state_.most_pages * kPageBytes;
  return fmt::format("it ran out of memory at its limit of {}. {}", format_bytes(most),
                     most < 4 * kGiB ? "Give it more" : "No module can have more");
}

Trap Instance::misuse(const std::string& what) const {
  if (state_.last_import >= module_info_.imports.size())
    return {ErrorCode::trapped, "it trapped: " + what};
  return {ErrorCode::trapped,
          fmt::format("it trapped in {}: {}", module_info_.imports[state_.last_import].name, what)};
}

void Instance::refuse(std::uint64_t address, std::uint64_t size) const {
  throw misuse(fmt::format("out of bounds memory access: {} at {:#x}, and its memory ends at {:#x}",
                           counted(size, "byte"), address, memory().size()));
}

}  // namespace fallow::wasm
