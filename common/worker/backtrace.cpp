#include "common/worker/backtrace.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <sys/ucontext.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <span>
#include <vector>

#include "common/base/fd.hpp"
#include "common/base/text.hpp"
#include "common/wire/crash_report.hpp"
#include "common/worker/debugger.hpp"

// NOLINTNEXTLINE: glibc's name for clone, which unlike clone and vfork no sanitizer intercepts.
extern "C" int __clone(int (*body)(void*), void* stack, int flags, void* argument, ...);

namespace fallow::worker {
namespace {

/// For all of a backtrace. Past it, the remaining frames have offsets and no lines.
constexpr Duration kSymbolizeWithin = 10s;
constexpr int kMostLines = 24;
constexpr std::size_t kLongestName = 200;

struct Hexadecimal {
  std::uintptr_t value;
};

/// Joins text with no allocation, and cuts what does not fit.
template <std::size_t kSize>
class FixedText {
 public:
  void add(const auto&... parts) { (add_one(parts), ...); }
  [[nodiscard]] std::string_view view() const { return {bytes_.data(), size_}; }
  char* c_str() { return bytes_.data(); }

 private:
  void add_one(std::string_view text) { size_ += text.copy(&bytes_[size_], kSize - 1 - size_); }
  void add_one(int number) { add_number(number, 10); }
  void add_one(Hexadecimal number) {
    add_one("0x");
    add_number(number.value, 16);
  }
  void add_number(auto number, int base) {
    std::array<char, 24> digits{};
    add_one(std::string_view{digits.data(),
                             std::to_chars(digits.begin(), digits.end(), number, base).ptr});
  }

  std::array<char, kSize> bytes_{};
  std::size_t size_ = 0;
};

struct ModuleName {
  std::string loaded_as, path, name;
};

/// Never destroyed: a crash may come as the process exits.
std::vector<ModuleName>* module_names = nullptr;

/// What the dynamic loader knows of an address.
struct CodePlace {
  explicit CodePlace(std::uintptr_t address) : offset(address) {
    Dl_info info{};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (dladdr1(reinterpret_cast<void*>(address), &info, reinterpret_cast<void**>(&module),
                RTLD_DL_LINKMAP) == 0) {
      module = nullptr;
      return;
    }
    offset -= module->l_addr;
    if (info.dli_sname != nullptr) symbol = info.dli_sname;
    path = module->l_name;
    file = path.empty() ? program_invocation_short_name : path.substr(path.rfind('/') + 1);
    for (const ModuleName& known :
         module_names ? std::span(*module_names) : std::span<ModuleName>()) {
      if (known.loaded_as != module->l_name) continue;
      path = known.path;
      file = known.name;
    }
  }

  [[nodiscard]] bool is_in_libc() const { return file.starts_with("libc.so"); }

  link_map* module = nullptr;
  std::uintptr_t offset;
  std::string_view symbol;
  std::string_view path;  ///< Empty for the executable.
  std::string_view file;
};

/// How many frames there are above Fallow's own, or above Python's, which has its own traceback.
std::size_t count_users_frames(const Backtrace& trace) {
  const link_map* ours = CodePlace(reinterpret_cast<std::uintptr_t>(&count_users_frames)).module;
  bool has_users = false;
  for (std::size_t i = 0; i < trace.size; ++i) {
    const CodePlace place(trace.addresses[i]);
    if (place.module == ours ? has_users : place.symbol.starts_with("_PyEval_Eval")) return i;
    has_users = has_users || (place.module != ours && !place.is_in_libc());
  }
  return trace.size;
}

/// Without one, addr2line gives the name of the nearest exported function, which is another.
bool has_symbol_table(const char* path) {
  const Fd file(open(path, O_RDONLY | O_CLOEXEC));
  ElfW(Ehdr) header{};
  ElfW(Shdr) section{};
  if (pread(file.get(), &header, sizeof header, 0) <= 0) return false;
  for (std::size_t i = 0; i < header.e_shnum && section.sh_type != SHT_SYMTAB; ++i) {
    const auto at = static_cast<off_t>(header.e_shoff + i * sizeof section);
    if (pread(file.get(), &section, sizeof section, at) <= 0) return false;
  }
  return section.sh_type == SHT_SYMTAB;
}

/// As posix_spawn does, which would allocate. A fork would run the user's handlers.
pid_t start_addr2line(char* const* arguments, int output) {
  struct Launch {
    char* const* arguments;
    int output;
    Fd nothing{open("/dev/null", O_WRONLY | O_CLOEXEC)};
    std::array<char*, 2> environment{};
  } launch{arguments, output};
  // Not LD_PRELOAD, with a sanitizer in it.
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("LD_LIBRARY_PATH=")) launch.environment[0] = *entry;
  }
  const auto in_child = [](void* given) {
    const auto& what = *static_cast<const Launch*>(given);
    dup2(what.output, STDOUT_FILENO);
    dup2(what.nothing.get(), STDERR_FILENO);
    execvpe(what.arguments[0], what.arguments, what.environment.data());
    execve("/usr/bin/addr2line", what.arguments, what.environment.data());
    return 127;
  };
  alignas(16) static std::array<std::byte, 32768> stack;
  return __clone(in_child, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
}

/// For each address: a line with it, and then a function and a source line for each inlined call.
std::string_view run_addr2line(char* path, std::span<const std::uintptr_t> addresses,
                               Time deadline) {
  static std::array<char, 262144> answer;
  std::array<FixedText<24>, Backtrace::kMostFrames> numbers;
  std::array<char*, Backtrace::kMostFrames + 4> arguments{const_cast<char*>("addr2line"),
                                                          const_cast<char*>("-aCfie"), path};
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    numbers[i].add(Hexadecimal{CodePlace(addresses[i]).offset});
    arguments[3 + i] = numbers[i].c_str();
  }
  std::array<int, 2> ends{};
  if (Clock::now() >= deadline || pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const Fd output(ends[0]);
  const pid_t child = start_addr2line(arguments.data(), ends[1]);
  close(ends[1]);
  if (child < 0) return {};
  std::size_t size = 0;
  while (size < answer.size() && wait_readable(output.get(), deadline)) {
    const ssize_t count = read(output.get(), &answer[size], answer.size() - size);
    if (count <= 0) break;
    size += static_cast<std::size_t>(count);
  }
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return {answer.data(), size};
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

class FramePrinter {
 public:
  /// Consecutive frames of one module.
  void print(std::span<const std::uintptr_t> addresses) {
    const CodePlace first(addresses.front());
    FixedText<4096> path;
    first.path.empty() ? path.add("/proc/", getpid(), "/exe") : path.add(first.path);
    // The C library's debugging information is large, and of little use.
    std::string_view answer = first.module == nullptr || first.is_in_libc()
                                  ? ""
                                  : run_addr2line(path.c_str(), addresses, deadline_);
    const bool has_symbols = !answer.empty() && has_symbol_table(path.c_str());
    for (const std::uintptr_t address : addresses) {
      const CodePlace place(address);
      take_line(answer);
      if (answer.empty()) print_frame(place, place.symbol, "");
      while (!answer.empty() && !answer.starts_with("0x")) {
        std::string_view function = take_line(answer);
        std::string_view source = take_line(answer);
        source = source.substr(0, source.find(" (discriminator"));
        if (source.starts_with("??") || source.ends_with(":?") || source.ends_with(":0"))
          source = "";
        if (function == "??" || (source.empty() && !has_symbols && place.symbol.empty()))
          function = place.symbol;
        print_frame(place, function, source);
      }
    }
  }

  void finish(bool has_more) {
    end_repeats();
    if (has_more || lines_ > kMostLines) tell_user("  ...\n");
  }

 private:
  using Line = FixedText<900>;

  void print_frame(const CodePlace& place, std::string_view function, std::string_view source) {
    Line text;
    if (!function.empty())
      text.add(function.substr(0, kLongestName), function.size() > kLongestName ? "... " : " ");
    if (!source.empty()) {
      text.add("at ", source);
    } else {
      text.add("in ", place.file, place.file.empty() ? "" : "+", Hexadecimal{place.offset});
    }
    // Inside the C library, such as between abort and the signal.
    const bool is_noise = place.is_in_libc() && function.empty() && lines_ > 0;
    if (is_noise || wire::is_plumbing(text.view())) return;
    if (text.view() == last_.view()) {
      ++repeats_;
      return;
    }
    end_repeats();
    last_ = text;
    FixedText<1024> line;
    line.add("  #", lines_, " ", text.view(), "\n");
    if (++lines_ <= kMostLines) tell_user(line.view());
  }

  void end_repeats() {
    Line line;
    line.add("  ... and ", repeats_, " more of that frame\n");
    if (std::exchange(repeats_, 0) > 0 && lines_ <= kMostLines) tell_user(line.view());
  }

  Time deadline_ = Clock::now() + kSymbolizeWithin;
  Line last_;
  int repeats_ = 0;
  int lines_ = 0;
};

_Unwind_Reason_Code add_frame(_Unwind_Context* frame, void* backtrace) {
  auto& trace = *static_cast<Backtrace*>(backtrace);
  int was_interrupted = 0;
  const std::uintptr_t address = _Unwind_GetIPInfo(frame, &was_interrupted);
  if (trace.size == 0 && was_interrupted == 0) return _URC_NO_REASON;  // The handler's own.
  if (address == 0 || trace.size == Backtrace::kMostFrames) return _URC_END_OF_STACK;
  if (trace.size == 0) trace.stack_pointer = _Unwind_GetCFA(frame);
  trace.addresses[trace.size++] = was_interrupted != 0 ? address : address - 1;
  return _URC_NO_REASON;
}

}  // namespace

void tell_user(std::string_view text) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), text.size());
}

void unwind(Backtrace& trace, [[maybe_unused]] void* signal_context) {
#ifdef __x86_64__
  // A call through a null pointer has no frame to start from. Its caller is on top of the stack.
  auto& registers = static_cast<ucontext_t*>(signal_context)->uc_mcontext.gregs;
  if (registers[REG_RIP] == 0) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    registers[REG_RIP] = *reinterpret_cast<const greg_t*>(registers[REG_RSP]) - 1;
    registers[REG_RSP] += 8;
  }
#endif
  _Unwind_Backtrace(add_frame, &trace);
}

void print_backtrace(const Backtrace& trace) {
  const std::size_t count = count_users_frames(trace);
  if (count == 0) return;
  FixedText<64> heading;
  heading.add(wire::kBacktraceHeading, "\n");
  tell_user(heading.view());
  FramePrinter printer;
  for (std::span rest(trace.addresses.data(), count); !rest.empty();) {
    const link_map* module = CodePlace(rest.front()).module;
    const auto end = std::ranges::find_if(
        rest, [&](std::uintptr_t address) { return CodePlace(address).module != module; });
    printer.print({rest.begin(), end});
    rest = {end, rest.end()};
  }
  printer.finish(count == Backtrace::kMostFrames);
}

void name_module(const std::string& loaded_as, const std::string& path, const std::string& name) {
  if (module_names == nullptr) module_names = new std::vector<ModuleName>();
  module_names->push_back({loaded_as, path, name});
}

void name_linked_modules(const std::string& folder) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const fs::directory_entry& link : fs::directory_iterator(folder, ignored)) {
    const fs::path target = fs::read_symlink(link, ignored);
    const auto descriptor = to_number<int>(target.filename().string());
    const bool is_in_memory = descriptor && target == path_of(*descriptor);
    name_module(link.path(), is_in_memory ? path_for_tools(*descriptor) : target.string(),
                link.path().filename());
  }
}

}  // namespace fallow::worker
