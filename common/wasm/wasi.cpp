// The part of WASI that is about the process: arguments, clocks, waiting and the end.
#include "common/wasm/wasi.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/random.h>
#include <unistd.h>

#include <filesystem>
#include <ranges>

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

/// Empty if there is none.
std::filesystem::path real_source(const wire::Mount& folder) {
  std::error_code ignored;
  return std::filesystem::canonical(folder.source, ignored);
}

std::uint32_t code_of(int number) {
  const auto* found = std::ranges::find(kErrors, number);
  return found == kErrors.end() ? code_of(EIO)
                                : static_cast<std::uint32_t>(found - kErrors.begin() + 1);
}

template <auto kMethod, class... Arguments>
Offer offer_with_errno(const char* name, Wasi* wasi, void (Wasi::*)(Arguments...)) {
  const auto entry = +[](void* context, Arguments... arguments) {
    return Instance::as_import([&]() -> std::uint32_t {
      try {
        (static_cast<Wasi*>(context)->*kMethod)(arguments...);
        return 0;
      } catch (const Errno& error) {
        return code_of(error.number);
      }
    });
  };
  return {kModule,
          name,
          signature_of<std::uint32_t, Arguments...>(),
          {reinterpret_cast<wasm_entry>(entry), wasi}};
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
#define FALLOW_WASI(name) offer_with_errno<&Wasi::name>(#name, wasi, &Wasi::name)
  return {FALLOW_WASI(args_get),
          FALLOW_WASI(args_sizes_get),
          FALLOW_WASI(environ_get),
          FALLOW_WASI(environ_sizes_get),
          FALLOW_WASI(clock_res_get),
          FALLOW_WASI(clock_time_get),
          FALLOW_WASI(random_get),
          FALLOW_WASI(sched_yield),
          FALLOW_WASI(poll_oneoff),
          FALLOW_WASI(fd_advise),
          FALLOW_WASI(fd_allocate),
          FALLOW_WASI(fd_close),
          FALLOW_WASI(fd_datasync),
          FALLOW_WASI(fd_sync),
          FALLOW_WASI(fd_fdstat_get),
          FALLOW_WASI(fd_fdstat_set_flags),
          FALLOW_WASI(fd_fdstat_set_rights),
          FALLOW_WASI(fd_filestat_get),
          FALLOW_WASI(fd_filestat_set_size),
          FALLOW_WASI(fd_filestat_set_times),
          FALLOW_WASI(fd_prestat_get),
          FALLOW_WASI(fd_prestat_dir_name),
          FALLOW_WASI(fd_read),
          FALLOW_WASI(fd_pread),
          FALLOW_WASI(fd_write),
          FALLOW_WASI(fd_pwrite),
          FALLOW_WASI(fd_readdir),
          FALLOW_WASI(fd_renumber),
          FALLOW_WASI(fd_seek),
          FALLOW_WASI(fd_tell),
          FALLOW_WASI(path_open),
          FALLOW_WASI(path_create_directory),
          FALLOW_WASI(path_remove_directory),
          FALLOW_WASI(path_unlink_file),
          FALLOW_WASI(path_filestat_get),
          FALLOW_WASI(path_filestat_set_times),
          FALLOW_WASI(path_link),
          FALLOW_WASI(path_rename),
          FALLOW_WASI(path_symlink),
          FALLOW_WASI(path_readlink),
          offer<&Wasi::proc_exit>(kModule, "proc_exit", wasi)};
#undef FALLOW_WASI
}

Wasi::Wasi(Instance& instance, Setting setting)
    : instance_(instance), setting_(std::move(setting)) {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    first_files_.push_back({duplicate(stream), stream == STDIN_FILENO, false});
  std::ranges::sort(setting_.folders, {}, real_source);
  for (const wire::Mount& folder : setting_.folders) {
    grant(folder.source, folder.target, folder.read_only);
    folders_.mark(first_files_.back().fd.get(), folder.read_only);
  }
  // A module that another compiler has made has no working directory.
  std::string prefix;
  if (instance_.module_info().find("fallow_enter_directory", ":")) {
    std::error_code ignored;
    const bool has_root = std::ranges::count(setting_.folders, "/", &wire::Mount::target) > 0;
    const std::string directory = has_root ? "/" : std::filesystem::current_path(ignored).string();
    set_variable(setting_.environment, "FALLOW_DIRECTORY=" + directory);
    prefix = directory == "/" ? directory : directory + "/";
  }
  // The deepest first, since that is the one that holds.
  for (const wire::Mount& folder : setting_.folders | std::views::reverse)
    grant_relative_names(folder, prefix);
  set_variable(setting_.environment, "HOSTNAME=" + host_name());
  raise_file_limit();
  reset();
}

void Wasi::grant(const std::string& path, const std::string& name, bool is_read_only) {
  Fd folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder)
    fail(ErrorCode::bad_code, "the mount {} cannot be had: {}. A module is granted whole folders",
         quote(path), errno_text());
  first_files_.push_back({std::move(folder), is_read_only, true, name});
}

/// A module's C library puts `prefix` before a relative path, and looks for the granted name that
/// this starts with. So a folder also gets the names that it has from our directory.
void Wasi::grant_relative_names(const wire::Mount& folder, const std::string& prefix) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path here = fs::current_path(ignored);
  const fs::path root = real_source(folder);
  std::vector<fs::path> places{root};
  const fs::path down = here.lexically_relative(root);
  for (const fs::path& step :
       down.empty() || down == "." || *down.begin() == ".." ? fs::path() : down)
    places.push_back(places.back() / step);
  for (const fs::path& place : places) {
    const std::string relative = place.lexically_relative(here);
    std::string name = prefix == "/" ? relative : prefix + relative;
    if (relative == "." && prefix.size() > 1) name = prefix.substr(0, prefix.size() - 1);
    // To that library "/a" and "a" are one name.
    const bool is_taken = std::ranges::any_of(first_files_, [&](const File& file) {
      return file.granted_as == name || file.granted_as == "/" + name ||
             (name == "." && file.granted_as == "/");
    });
    if (relative.empty() || is_taken || access(place.c_str(), R_OK) != 0) continue;
    grant(place, name, folder.read_only);
    File& granted = first_files_.back();
    granted.is_read_only = folders_.is_read_only(granted.fd.get(), folder.read_only);
  }
}

void Wasi::reset() {
  files_.clear();
  for (const File& first : first_files_)
    files_.push_back(
        {duplicate(first.fd.get()), first.is_read_only, first.leads_on, first.granted_as});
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
      fds[i].fd = file(each.subject).fd.get();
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
