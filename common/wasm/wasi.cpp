#include "common/wasm/wasi.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/random.h>
#include <unistd.h>

#include <filesystem>

#include "common/base/text.hpp"
#include "common/net/address.hpp"

namespace fallow::wasm {
namespace {

constexpr const char* kModule = "wasi_snapshot_preview1";

/// WASI numbers them from 1, in this order.
constexpr std::array kErrors{
    E2BIG,        EACCES,          EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EAGAIN,
    EALREADY,     EBADF,           EBADMSG,    EBUSY,         ECANCELED,    ECHILD,
    ECONNABORTED, ECONNREFUSED,    ECONNRESET, EDEADLK,       EDESTADDRREQ, EDOM,
    EDQUOT,       EEXIST,          EFAULT,     EFBIG,         EHOSTUNREACH, EIDRM,
    EILSEQ,       EINPROGRESS,     EINTR,      EINVAL,        EIO,          EISCONN,
    EISDIR,       ELOOP,           EMFILE,     EMLINK,        EMSGSIZE,     EMULTIHOP,
    ENAMETOOLONG, ENETDOWN,        ENETRESET,  ENETUNREACH,   ENFILE,       ENOBUFS,
    ENODEV,       ENOENT,          ENOEXEC,    ENOLCK,        ENOLINK,      ENOMEM,
    ENOMSG,       ENOPROTOOPT,     ENOSPC,     ENOSYS,        ENOTCONN,     ENOTDIR,
    ENOTEMPTY,    ENOTRECOVERABLE, ENOTSOCK,   ENOTSUP,       ENOTTY,       ENXIO,
    EOVERFLOW,    EOWNERDEAD,      EPERM,      EPIPE,         EPROTO,       EPROTONOSUPPORT,
    EPROTOTYPE,   ERANGE,          EROFS,      ESPIPE,        ESRCH,        ESTALE,
    ETIMEDOUT,    ETXTBSY,         EXDEV};

/// Tells the module its working directory, and returns what it will put before a relative path.
std::string enter_directory(const ModuleInfo& module_info, Wasi::Setting& setting) {
  // A module that another compiler has made has no working directory.
  if (!module_info.find("fallow_enter_directory", ":")) return "";
  std::error_code ignored;
  const bool has_root = std::ranges::count(setting.folders, "/", &wire::Mount::target) > 0;
  const std::string directory = has_root ? "/" : std::filesystem::current_path(ignored).string();
  set_variable(setting.environment, "FALLOW_DIRECTORY=" + directory);
  return directory == "/" ? directory : directory + "/";
}

std::uint32_t code_of(int number) {
  const auto* found = std::ranges::find(kErrors, number);
  return found == kErrors.end() ? code_of(EIO)
                                : static_cast<std::uint32_t>(found - kErrors.begin() + 1);
}

template <auto kMethod, class Part, class... Arguments>
Offer offer_with_errno(const char* name, Part* part, void (Part::*)(Arguments...)) {
  const auto entry = +[](void* context, Arguments... arguments) {
    return Instance::as_import([&]() -> std::uint32_t {
      try {
        (static_cast<Part*>(context)->*kMethod)(arguments...);
        return 0;
      } catch (const Errno& error) {
        return code_of(error.number);
      }
    });
  };
  return {kModule,
          name,
          signature_of<std::uint32_t, Arguments...>(),
          {reinterpret_cast<wasm_entry>(entry), part}};
}

std::uint64_t ask_clock(std::uint32_t clock, int (*ask)(clockid_t, timespec*)) {
  constexpr std::array kClocks{CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID,
                               CLOCK_THREAD_CPUTIME_ID};
  if (clock >= kClocks.size()) throw Errno{EINVAL};
  timespec time{};
  checked(ask(kClocks[clock], &time));
  return nanoseconds_of(time);
}

struct Subscription {
  static constexpr std::uint8_t kClock = 0;
  static constexpr std::uint8_t kReadable = 1;

  std::uint64_t tag;
  std::uint8_t kind;
  alignas(8) std::uint32_t subject;  ///< A clock or a descriptor.
  std::uint64_t timeout;
  std::uint64_t precision;
  std::uint16_t is_absolute;

  [[nodiscard]] Duration time_left() const {
    const std::uint64_t now = (is_absolute & 1U) != 0 ? ask_clock(subject, clock_gettime) : 0;
    return Duration(std::min<std::uint64_t>(timeout - std::min(timeout, now), kForever.count()));
  }
};

struct Event {
  std::uint64_t tag;
  std::uint16_t error;
  std::uint8_t kind;
  std::array<std::uint8_t, 5> unused;
  std::uint64_t bytes;
  std::uint64_t has_hung_up;
};

static_assert(sizeof(Subscription) == 48 && sizeof(Event) == 32);

}  // namespace

std::vector<Offer> Wasi::offers(Wasi* wasi) {
  WasiFiles* files = wasi != nullptr ? &wasi->files_ : nullptr;
  WasiPaths* paths = wasi != nullptr ? &wasi->paths_ : nullptr;
#define FALLOW_WASI(Part, part, name) offer_with_errno<&Part::name>(#name, part, &Part::name)
  return {FALLOW_WASI(Wasi, wasi, args_get),
          FALLOW_WASI(Wasi, wasi, args_sizes_get),
          FALLOW_WASI(Wasi, wasi, environ_get),
          FALLOW_WASI(Wasi, wasi, environ_sizes_get),
          FALLOW_WASI(Wasi, wasi, clock_res_get),
          FALLOW_WASI(Wasi, wasi, clock_time_get),
          FALLOW_WASI(Wasi, wasi, random_get),
          FALLOW_WASI(Wasi, wasi, sched_yield),
          FALLOW_WASI(Wasi, wasi, poll_oneoff),
          FALLOW_WASI(WasiFiles, files, fd_advise),
          FALLOW_WASI(WasiFiles, files, fd_allocate),
          FALLOW_WASI(WasiFiles, files, fd_close),
          FALLOW_WASI(WasiFiles, files, fd_datasync),
          FALLOW_WASI(WasiFiles, files, fd_sync),
          FALLOW_WASI(WasiFiles, files, fd_fdstat_get),
          FALLOW_WASI(WasiFiles, files, fd_fdstat_set_flags),
          FALLOW_WASI(WasiFiles, files, fd_fdstat_set_rights),
          FALLOW_WASI(WasiFiles, files, fd_filestat_get),
          FALLOW_WASI(WasiFiles, files, fd_filestat_set_size),
          FALLOW_WASI(WasiFiles, files, fd_filestat_set_times),
          FALLOW_WASI(WasiFiles, files, fd_prestat_get),
          FALLOW_WASI(WasiFiles, files, fd_prestat_dir_name),
          FALLOW_WASI(WasiFiles, files, fd_read),
          FALLOW_WASI(WasiFiles, files, fd_pread),
          FALLOW_WASI(WasiFiles, files, fd_write),
          FALLOW_WASI(WasiFiles, files, fd_pwrite),
          FALLOW_WASI(WasiFiles, files, fd_readdir),
          FALLOW_WASI(WasiFiles, files, fd_renumber),
          FALLOW_WASI(WasiFiles, files, fd_seek),
          FALLOW_WASI(WasiFiles, files, fd_tell),
          FALLOW_WASI(WasiPaths, paths, path_open),
          FALLOW_WASI(WasiPaths, paths, path_create_directory),
          FALLOW_WASI(WasiPaths, paths, path_remove_directory),
          FALLOW_WASI(WasiPaths, paths, path_unlink_file),
          FALLOW_WASI(WasiPaths, paths, path_filestat_get),
          FALLOW_WASI(WasiPaths, paths, path_filestat_set_times),
          FALLOW_WASI(WasiPaths, paths, path_link),
          FALLOW_WASI(WasiPaths, paths, path_rename),
          FALLOW_WASI(WasiPaths, paths, path_symlink),
          FALLOW_WASI(WasiPaths, paths, path_readlink),
          offer<&Wasi::proc_exit>(kModule, "proc_exit", wasi)};
#undef FALLOW_WASI
}

Wasi::Wasi(Instance& instance, Setting setting)
    : instance_(instance),
      setting_(std::move(setting)),
      table_(setting_.folders, enter_directory(instance.module_info(), setting_)),
      files_(instance, table_, setting_.wants_lines),
      paths_(instance, table_) {
  set_variable(setting_.environment, "HOSTNAME=" + host_name());
  raise_file_limit();
  reset();
}

void Wasi::put_texts(const std::vector<std::string>& texts, Address pointers, Wide place) {
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const std::size_t size = texts[i].size() + 1;
    std::memcpy(instance_.at(place, size).data(), texts[i].c_str(), size);
    instance_.store(pointers + i * sizeof(Address), static_cast<Address>(place));
    place += size;
  }
}

void Wasi::put_sizes(const std::vector<std::string>& texts, Address count, Address bytes) {
  instance_.store(count, static_cast<Size>(texts.size()));
  instance_.store(bytes, static_cast<Size>(join(texts, "").size() + texts.size()));
}

void Wasi::args_get(Address pointers, Address texts) {
  put_texts(setting_.arguments, pointers, texts);
}

void Wasi::args_sizes_get(Address count, Address bytes) {
  put_sizes(setting_.arguments, count, bytes);
}

void Wasi::environ_get(Address pointers, Address texts) {
  put_texts(setting_.environment, pointers, texts);
}

void Wasi::environ_sizes_get(Address count, Address bytes) {
  put_sizes(setting_.environment, count, bytes);
}

void Wasi::clock_res_get(Number clock, Address result) {
  instance_.store(result, ask_clock(clock, clock_getres));
}

void Wasi::clock_time_get(Number clock, Wide /*precision*/, Address result) {
  instance_.store(result, ask_clock(clock, clock_gettime));
}

void Wasi::random_get(Address buffer, Size size) {
  for (ByteSpan left = instance_.at(buffer, size); !left.empty();)
    left = left.subspan(static_cast<std::size_t>(checked(getrandom(left.data(), left.size(), 0))));
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): every import is a method.
void Wasi::sched_yield() { ::sched_yield(); }

void Wasi::poll_oneoff(Address subscriptions, Address events, Size count, Address result) {
  constexpr Size kMostSubscriptions = 4096;
  if (count == 0 || count > kMostSubscriptions) throw Errno{EINVAL};
  const Time began = Clock::now();
  std::vector<Subscription> all;
  std::vector<Time> deadlines(count, began + kForever);
  std::vector<pollfd> fds(count, {-1, 0, 0});
  for (std::size_t i = 0; i < count; ++i) {
    const auto& each =
        all.emplace_back(instance_.load<Subscription>(subscriptions + i * sizeof(Subscription)));
    if (each.kind == Subscription::kClock) {
      deadlines[i] = began + each.time_left();
    } else {
      fds[i].fd = table_.file(each.subject).fd.get();
      fds[i].events = each.kind == Subscription::kReadable ? POLLIN : POLLOUT;
    }
  }
  poll_until(fds, std::ranges::min(deadlines));
  Size ready = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (fds[i].revents == 0 && Clock::now() < deadlines[i]) continue;
    instance_.store(
        events + ready++ * sizeof(Event),
        Event{all[i].tag, 0, all[i].kind, {}, 1, (fds[i].revents & POLLHUP) != 0 ? 1U : 0U});
  }
  instance_.store(result, ready);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): likewise.
void Wasi::proc_exit(std::uint32_t status) {
  Trap exit(ErrorCode::trapped, fmt::format("it exited with status {}", status));
  exit.exit_status = status;
  throw Trap(exit);
}

}  // namespace fallow::wasm
