#include "client/tools/run/system_calls.hpp"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/limits.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <optional>

#include "common/base/fail.hpp"

namespace fallow::cli {
namespace {

using Kind = FileAccess::Kind;

// The headers of glibc 2.28, for which packages are built, lack these.
constexpr long kIoUringSetup = 425;
constexpr long kOpenat2 = 437;
constexpr long kFaccessat2 = 439;
constexpr long kFchmodat2 = 452;
/// Its number on i386, where every program calls it at its start.
constexpr std::uint32_t kBrkOf32Bits = 45;

constexpr std::size_t kPageSize = 4096;
constexpr int kNone = -1;

/// The places of a file's name in the arguments.
struct Name {
  int folder = kNone;
  int path = kNone;
};

struct FileCall {
  long number;
  Kind kind;
  Name name;
  Name source{};
  int open_flags = kNone;  ///< Their place. They decide the kind.
  int at_flags = kNone;
};

constexpr Name kFirst{kNone, 0};
constexpr Name kSecond{kNone, 1};
constexpr Name kFirstAt{0, 1};
constexpr Name kSecondAt{2, 3};

/// The filter tries them in this order.
constexpr std::array kFileCalls{
    FileCall{.number = SYS_newfstatat, .kind = Kind::look, .name = kFirstAt, .at_flags = 3},
    FileCall{.number = SYS_statx, .kind = Kind::look, .name = kFirstAt, .at_flags = 2},
    FileCall{.number = SYS_openat, .kind = Kind::read, .name = kFirstAt, .open_flags = 2},
    FileCall{.number = kOpenat2, .kind = Kind::read, .name = kFirstAt, .open_flags = 2},
    FileCall{.number = SYS_open, .kind = Kind::read, .name = kFirst, .open_flags = 1},
    FileCall{SYS_stat, Kind::look, kFirst},
    FileCall{SYS_lstat, Kind::look, kFirst},
    FileCall{SYS_access, Kind::look, kFirst},
    FileCall{SYS_faccessat, Kind::look, kFirstAt},
    FileCall{kFaccessat2, Kind::look, kFirstAt},
    FileCall{SYS_readlink, Kind::look, kFirst},
    FileCall{SYS_readlinkat, Kind::look, kFirstAt},
    FileCall{SYS_chdir, Kind::look, kFirst},
    FileCall{SYS_getdents, Kind::list, {0, kNone}},
    FileCall{SYS_getdents64, Kind::list, {0, kNone}},
    FileCall{SYS_execve, Kind::run, kFirst},
    FileCall{SYS_execveat, Kind::run, kFirstAt},
    FileCall{SYS_creat, Kind::truncate, kFirst},
    FileCall{SYS_truncate, Kind::modify, kFirst},
    FileCall{SYS_utime, Kind::modify, kFirst},
    FileCall{SYS_utimes, Kind::modify, kFirst},
    FileCall{SYS_utimensat, Kind::modify, kFirstAt},
    FileCall{SYS_chmod, Kind::set_mode, kFirst},
    FileCall{SYS_fchmod, Kind::set_mode, {0, kNone}},
    FileCall{SYS_fchmodat, Kind::set_mode, kFirstAt},
    FileCall{kFchmodat2, Kind::set_mode, kFirstAt},
    FileCall{SYS_mkdir, Kind::make, kFirst},
    FileCall{SYS_mkdirat, Kind::make, kFirstAt},
    FileCall{SYS_mknod, Kind::make, kFirst},
    FileCall{SYS_mknodat, Kind::make, kFirstAt},
    FileCall{SYS_symlink, Kind::make, kSecond},
    FileCall{SYS_symlinkat, Kind::make, {1, 2}},
    FileCall{SYS_link, Kind::make, kSecond, kFirst},
    FileCall{SYS_linkat, Kind::make, kSecondAt, kFirstAt},
    FileCall{SYS_unlink, Kind::remove, kFirst},
    FileCall{SYS_unlinkat, Kind::remove, kFirstAt},
    FileCall{SYS_rmdir, Kind::remove, kFirst},
    FileCall{SYS_rename, Kind::rename, kSecond, kFirst},
    FileCall{SYS_renameat, Kind::rename, kSecondAt, kFirstAt},
    FileCall{SYS_renameat2, Kind::rename, kSecondAt, kFirstAt},
};

/// After these, a name does not mean what it means to the worker, or is not seen at all.
constexpr std::array<std::pair<long, const char*>, 5> kHidingCalls{{
    {SYS_mount, "it starts a container"},
    {SYS_chroot, "it starts a container"},
    {SYS_pivot_root, "it starts a container"},
    {SYS_setns, "it enters a container"},
    {kIoUringSetup, "it uses io_uring"},
}};

constexpr std::array<long, 2> kTracersCalls{SYS_rt_sigaction, SYS_ptrace};

/// Returns 0, or errno's value.
int read_memory(pid_t thread, std::uint64_t address, void* into, std::size_t size) {
  const iovec ours{into, size};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is another process's address.
  const iovec theirs{reinterpret_cast<void*>(address), size};
  return process_vm_readv(thread, &ours, 1, &theirs, 1, 0) < 0 ? errno : 0;
}

/// Empty if the call names no file, and nothing if the process may not be examined.
std::optional<std::string> read_path(const SystemCall& call, Name name) {
  const auto argument = [&](int place) {
    return call.arguments.at(static_cast<std::size_t>(place));
  };
  std::array<char, PATH_MAX + 1> text{};
  if (name.path != kNone) {
    // The page after the name's may not be mapped.
    const std::uint64_t start = argument(name.path);
    const std::size_t first = kPageSize - start % kPageSize;
    if (read_memory(call.thread, start, text.data(), first) == EPERM) return std::nullopt;
    if (std::strlen(text.data()) == first)
      read_memory(call.thread, start + first, &text.at(first), PATH_MAX - first);
    if (text[0] == '/' || text[0] == '\0') return text.data();
  }
  const std::string relative = text.data();
  const int folder = name.folder == kNone ? AT_FDCWD : static_cast<int>(argument(name.folder));
  const std::string link = folder == AT_FDCWD ? fmt::format("/proc/{}/cwd", call.thread)
                                              : fmt::format("/proc/{}/fd/{}", call.thread, folder);
  const ssize_t size = readlink(link.c_str(), text.data(), PATH_MAX);
  if (size < 0 && (folder == AT_FDCWD || errno == EACCES)) return std::nullopt;
  if (size <= 0 || text[0] != '/') return "";
  const std::string_view base(text.data(), static_cast<std::size_t>(size));
  return relative.empty() ? std::string(base) : fmt::format("{}/{}", base, relative);
}

Kind kind_of_open(std::uint64_t flags) {
  const auto has = [&](std::uint64_t flag) { return (flags & flag) == flag; };
  if (has(O_DIRECTORY)) return Kind::open_folder;
  if (has(O_PATH)) return Kind::look;
  if (has(O_CREAT | O_EXCL)) return Kind::make;
  if ((flags & O_ACCMODE) == O_RDONLY) return Kind::read;
  if (has(O_TRUNC)) return Kind::truncate;
  if (has(O_APPEND)) return has(O_RDWR) ? Kind::read_and_append : Kind::append;
  return (flags & O_ACCMODE) == O_RDWR ? Kind::update : Kind::modify;
}

}  // namespace

std::vector<sock_filter> filter_for_watched_calls(std::uint32_t action) {
  const auto load = [](std::size_t offset) {
    return sock_filter{BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<std::uint32_t>(offset)};
  };
  const auto skip_unless = [](long value, std::uint8_t count) {
    return sock_filter{BPF_JMP | BPF_JEQ | BPF_K, 0, count, static_cast<std::uint32_t>(value)};
  };
  const sock_filter hold{BPF_RET | BPF_K, 0, 0, action};
  const sock_filter allow{BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW};
  const sock_filter load_number = load(offsetof(seccomp_data, nr));

  std::vector<sock_filter> program;
  const auto add = [&](std::initializer_list<sock_filter> more) {
    program.insert(program.end(), more);
  };
  add({load(offsetof(seccomp_data, arch)), skip_unless(AUDIT_ARCH_I386, 4), load_number,
       skip_unless(kBrkOf32Bits, 1), hold, allow, load_number});
  const auto load_argument = [&](int place) {
    return load(offsetof(seccomp_data, args) + 8 * static_cast<std::size_t>(place));
  };
  for (const FileCall& call : kFileCalls) {
    if (call.at_flags == kNone) {
      add({skip_unless(call.number, 1), hold});
    } else {
      // With this flag it is fstat, which is frequent and names no file.
      add({skip_unless(call.number, 4), load_argument(call.at_flags),
           sock_filter{BPF_JMP | BPF_JSET | BPF_K, 1, 0, AT_EMPTY_PATH}, hold, allow});
    }
  }
  for (const auto& [number, reason] : kHidingCalls) add({skip_unless(number, 1), hold});
  // With no new action, it only asks.
  add({skip_unless(SYS_rt_sigaction, 4), load_argument(1), skip_unless(0, 1), allow, hold});
  add({skip_unless(SYS_ptrace, 1), hold, allow});
  return program;
}

bool is_watched(long number) {
  return std::ranges::count(kFileCalls, number, &FileCall::number) > 0 ||
         std::ranges::count(kHidingCalls, number, &std::pair<long, const char*>::first) > 0 ||
         std::ranges::count(kTracersCalls, number) > 0;
}

void report_accesses(const SystemCall& call, const FileWatch::Observer& observer) {
  for (const auto& [number, reason] : kHidingCalls) {
    if (number == call.number) return observer({call.thread, Kind::unseen, reason});
  }
  const auto* const form = std::ranges::find(kFileCalls, call.number, &FileCall::number);
  if (form == kFileCalls.end()) return;
  const auto path = read_path(call, form->name);
  const auto source = form->source.path == kNone ? "" : read_path(call, form->source);
  if (!path || !source)
    return observer({call.thread, Kind::unseen, "one of its programs may not be examined"});
  if (path->empty()) return;

  FileAccess access{call.thread, form->kind, *path, form->kind == Kind::truncate, *source};
  if (form->open_flags != kNone) {
    std::uint64_t flags = call.arguments.at(static_cast<std::size_t>(form->open_flags));
    if (call.number == kOpenat2) read_memory(call.thread, flags, &flags, sizeof flags);
    access.kind = kind_of_open(flags);
    access.creates = (flags & O_CREAT) != 0;
  }
  if (access.kind == Kind::make && !source->empty()) observer({call.thread, Kind::read, *source});
  observer(access);
}

bool sets_interrupting_handler(const SystemCall& call) {
  // Faults and SIGPIPE come from the thread itself. Every Python sets SIGINT, only to end.
  constexpr std::array kHarmless{SIGSEGV, SIGBUS, SIGFPE,  SIGILL, SIGTRAP,
                                 SIGABRT, SIGSYS, SIGPIPE, SIGINT};
  if (call.number != SYS_rt_sigaction ||
      std::ranges::count(kHarmless, static_cast<int>(call.arguments[0])) > 0)
    return false;
  struct {
    std::uint64_t handler = 0;  ///< SIG_DFL is 0, and SIG_IGN is 1.
    std::uint64_t flags = 0;
  } action;
  read_memory(call.thread, call.arguments[1], &action, sizeof action);
  return action.handler > 1 && (action.flags & SA_RESTART) == 0;
}

}  // namespace fallow::cli
