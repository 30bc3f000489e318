#include "common/wasm/wasi_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace fallow::wasm {
namespace {

constexpr std::size_t kMostLastWords = 600;

constexpr std::uint8_t kCharacterDevice = 2;
constexpr std::uint32_t kAppends = 1;
constexpr std::uint32_t kDoesNotBlock = 4;

/// A signal's handler may have cut it short, and a module knows of no signals.
std::uint32_t retry_on_signal(const auto& transfer) {
  ssize_t count = 0;
  while ((count = transfer()) < 0 && errno == EINTR) {
  }
  return static_cast<std::uint32_t>(checked(count));
}

}  // namespace

// Reading and writing.

std::vector<iovec> WasiFiles::vectors_at(Address vectors, Size count) {
  std::vector<iovec> all;
  for (std::size_t i = 0; i < std::min<Size>(count, IOV_MAX); ++i) {
    const auto [address, size] =
        instance_.load<std::array<Size, 2>>(vectors + i * 2 * sizeof(Size));
    all.push_back({size == 0 ? nullptr : instance_.at(address, size).data(), size});
  }
  return all;
}

void WasiFiles::fd_read(Number number, Address vectors, Size count, Address result) {
  const std::vector<iovec> all = vectors_at(vectors, count);
  const int fd = table_.file(number).fd.get();
  instance_.store(
      result, retry_on_signal([&] { return readv(fd, all.data(), static_cast<int>(all.size())); }));
}

void WasiFiles::fd_pread(Number number, Address vectors, Size count, Wide offset, Address result) {
  const std::vector<iovec> all = vectors_at(vectors, count);
  const int fd = table_.file(number).fd.get();
  instance_.store(result, retry_on_signal([&] {
                    return preadv(fd, all.data(), static_cast<int>(all.size()),
                                  static_cast<off_t>(offset));
                  }));
}

void WasiFiles::fd_write(Number number, Address vectors, Size count, Address result) {
  const std::vector<iovec> all = vectors_at(vectors, count);
  const int fd = table_.writable(number);
  instance_.store(result, retry_on_signal([&] {
                    return writev(fd, all.data(), static_cast<int>(all.size()));
                  }));
  if (number != STDERR_FILENO) return;
  for (const auto& [data, size] : all) {
    const std::string_view text(static_cast<const char*>(data), size);
    last_words += text.substr(size - std::min(size, kMostLastWords));
  }
  last_words.erase(0, last_words.size() - std::min(last_words.size(), kMostLastWords));
}

void WasiFiles::fd_pwrite(Number number, Address vectors, Size count, Wide offset, Address result) {
  const std::vector<iovec> all = vectors_at(vectors, count);
  const int fd = table_.writable(number);
  instance_.store(result, retry_on_signal([&] {
                    return pwritev(fd, all.data(), static_cast<int>(all.size()),
                                   static_cast<off_t>(offset));
                  }));
}

void WasiFiles::fd_seek(Number number, Wide offset, Flags whence, Address result) {
  if (whence > SEEK_END) throw Errno{EINVAL};
  instance_.store(result, checked(lseek(table_.file(number).fd.get(), static_cast<off_t>(offset),
                                        static_cast<int>(whence))));
}

void WasiFiles::fd_tell(Number number, Address result) { fd_seek(number, 0, SEEK_CUR, result); }

/// A full buffer tells the module to ask again, from the last entry that it got whole.
void WasiFiles::fd_readdir(Number number, Address buffer, Size size, Wide cookie, Address result) {
  if (!table_.file(number).leads_on) throw Errno{ENOTDIR};
  const int folder = table_.file(number).fd.get();
  checked(lseek(folder, static_cast<off_t>(cookie), SEEK_SET));
  ByteSpan room = instance_.at(buffer, size);
  const auto put = [&](const void* bytes, std::size_t count) {
    std::memcpy(room.data(), bytes, std::min(count, room.size()));
    room = room.subspan(std::min(count, room.size()));
  };
  std::array<dirent64, 16> batch{};
  for (long got = 1; got > 0 && !room.empty();) {
    got = checked(syscall(SYS_getdents64, folder, batch.data(), sizeof batch - sizeof batch[0]));
    for (long at = 0; at < got;) {
      const auto& entry = *reinterpret_cast<dirent64*>(reinterpret_cast<char*>(batch.data()) + at);
      const std::string_view name = entry.d_name;
      const std::array<Wide, 3> head{
          static_cast<Wide>(entry.d_off), entry.d_ino,
          name.size() | Wide{file_type_of(DTTOIF(mode_t{entry.d_type}))} << 32};
      put(head.data(), sizeof head);
      put(name.data(), name.size());
      at += entry.d_reclen;
    }
  }
  instance_.store(result, static_cast<Size>(size - room.size()));
}

// Room and durability.

void WasiFiles::fd_advise(Number number, Wide /*offset*/, Wide /*size*/, Flags /*advice*/) {
  table_.file(number);
}

void WasiFiles::fd_allocate(Number number, Wide offset, Wide size) {
  const int error = posix_fallocate(table_.writable(number), static_cast<off_t>(offset),
                                    static_cast<off_t>(size));
  if (error != 0) throw Errno{error};
}

void WasiFiles::fd_datasync(Number number) { checked(fdatasync(table_.file(number).fd.get())); }

void WasiFiles::fd_sync(Number number) { checked(fsync(table_.file(number).fd.get())); }

// Descriptors.

void WasiFiles::fd_close(Number number) {
  // Over NFS, a write may fail only now.
  checked(close(table_.file(number).fd.release()));
}

void WasiFiles::fd_renumber(Number from, Number to) {
  table_.file(from);
  if (from != to) table_.file(to) = std::move(table_.file(from));
}

void WasiFiles::fd_prestat_get(Number number, Address result) {
  const std::string& name = table_.file(number).granted_as;
  if (name.empty()) throw Errno{EBADF};
  instance_.store(result, std::array<Size, 2>{0, static_cast<Size>(name.size())});
}

void WasiFiles::fd_prestat_dir_name(Number number, Address buffer, Size size) {
  const std::string& name = table_.file(number).granted_as;
  if (size < name.size()) throw Errno{ENAMETOOLONG};
  std::memcpy(instance_.at(buffer, name.size()).data(), name.data(), name.size());
}

/// Rights only describe a file here. Its mode, and its folder's grant, are what hold.
void WasiFiles::fd_fdstat_get(Number number, Address result) {
  constexpr Wide kAllRights = (Wide{1} << 30) - 1;
  constexpr Wide kMaySeekAndTell = Wide{1} << 2 | Wide{1} << 5;
  const int fd = table_.file(number).fd.get();
  struct stat status{};
  checked(fstat(fd, &status));
  const int mode = checked(fcntl(fd, F_GETFL));
  Wide rights = kAllRights;
  if ((mode & O_ACCMODE) == O_RDONLY) rights &= ~kMayWrite;
  if ((mode & O_ACCMODE) == O_WRONLY) rights &= ~kMayRead;
  const bool is_terminal = isatty(fd) != 0 || (wants_lines_ && !table_.file(number).leads_on);
  if (is_terminal) rights &= ~kMaySeekAndTell;
  const Wide flags =
      ((mode & O_APPEND) != 0 ? kAppends : 0) | ((mode & O_NONBLOCK) != 0 ? kDoesNotBlock : 0);
  const Wide type = is_terminal ? kCharacterDevice : file_type_of(status.st_mode);
  instance_.store(result, std::array{type | flags << 16, rights, kAllRights});
}

void WasiFiles::fd_fdstat_set_flags(Number number, Flags flags) {
  // Others share the standard streams, and a fresh instance would have them as they were left.
  if (!table_.file(number).leads_on) throw Errno{ENOTSUP};
  checked(fcntl(table_.file(number).fd.get(), F_SETFL, open_flags_of(flags)));
}

void WasiFiles::fd_fdstat_set_rights(Number number, Wide /*base*/, Wide /*inheriting*/) {
  table_.file(number);
  throw Errno{ENOTSUP};
}

// What the file system knows of a file.

void WasiFiles::fd_filestat_get(Number number, Address result) {
  struct stat status{};
  checked(fstat(table_.file(number).fd.get(), &status));
  instance_.store(result, filestat_of(status));
}

void WasiFiles::fd_filestat_set_size(Number number, Wide size) {
  checked(ftruncate(table_.writable(number), static_cast<off_t>(size)));
}

void WasiFiles::fd_filestat_set_times(Number number, Wide accessed, Wide modified, Flags which) {
  checked(futimens(table_.writable(number), times_of(accessed, modified, which).data()));
}

}  // namespace fallow::wasm
