// The part of WASI that is about open files.
#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "common/wasm/wasi.hpp"

namespace fallow::wasm {
namespace {

constexpr std::size_t kMostLastWords = 600;

constexpr std::uint8_t kCharacterDevice = 2;
constexpr std::uint32_t kAppends = 1;
constexpr std::uint32_t kDoesNotBlock = 4;

/// WASI's number for the type in a file's mode.
std::uint8_t file_type_of(mode_t mode) {
  constexpr auto kTypes =
      std::to_array<mode_t>({0, S_IFBLK, S_IFCHR, S_IFDIR, S_IFREG, 0, S_IFSOCK, S_IFLNK});
  return static_cast<std::uint8_t>(
      static_cast<std::size_t>(std::ranges::find(kTypes, mode & S_IFMT) - kTypes.begin()) %
      kTypes.size());
}

/// A signal's handler may have cut it short, and a module knows of no signals.
std::uint32_t patiently(const auto& transfer) {
  ssize_t count = 0;
  while ((count = transfer()) < 0 && errno == EINTR) {
  }
  return static_cast<std::uint32_t>(checked(count));
}

}  // namespace

Wasi::File& Wasi::file(Number number) {
  if (number >= files_.size() || !files_[number].fd) throw Errno{EBADF};
  return files_[number];
}

int Wasi::writable(Number number) {
  if (file(number).is_read_only) throw Errno{EROFS};
  return file(number).fd.get();
}

// Reading and writing.

std::vector<iovec> Wasi::vectors_at(Address vectors, Size count) {
  std::vector<iovec> all;
  for (std::size_t i = 0; i < std::min<Size>(count, IOV_MAX); ++i) {
    const auto [address, size] =
        instance_.load<std::array<Size, 2>>(vectors + i * 2 * sizeof(Size));
    all.push_back({size == 0 ? nullptr : instance_.at(address, size).data(), size});
  }
  return all;
}

void Wasi::fd_read(Number number, Address vectors, Size count, Address result) {
  const std::vector<iovec> all = vectors_at(vectors, count);
  const int fd = file(number).fd.get();
  instance_.store(result,
                  patiently([&] { return readv(fd, all.data(), static_cast<int>(all.size())); }));
}

void Wasi::fd_pread(Number number, Address vectors, Size count, Wide offset, Address result) {
  const std::vector<iovec> all = vectors_at(vectors, count);
  const int fd = file(number).fd.get();
  instance_.store(result, patiently([&] {
                    return preadv(fd, all.data(), static_cast<int>(all.size()),
                                  static_cast<off_t>(offset));
                  }));
}

void Wasi::fd_write(Number number, Address vectors, Size count, Address result) {
  const std::vector<iovec> all = vectors_at(vectors, count);
  const int fd = writable(number);
  instance_.store(result,
                  patiently([&] { return writev(fd, all.data(), static_cast<int>(all.size())); }));
  if (number != STDERR_FILENO) return;
  for (const auto& [data, size] : all) {
    const std::string_view text(static_cast<const char*>(data), size);
    last_words += text.substr(size - std::min(size, kMostLastWords));
  }
  last_words.erase(0, last_words.size() - std::min(last_words.size(), kMostLastWords));
}

void Wasi::fd_pwrite(Number number, Address vectors, Size count, Wide offset, Address result) {
  const std::vector<iovec> all = vectors_at(vectors, count);
  const int fd = writable(number);
  instance_.store(result, patiently([&] {
                    return pwritev(fd, all.data(), static_cast<int>(all.size()),
                                   static_cast<off_t>(offset));
                  }));
}

void Wasi::fd_seek(Number number, Wide offset, Flags whence, Address result) {
  if (whence > SEEK_END) throw Errno{EINVAL};
  instance_.store(result, checked(lseek(file(number).fd.get(), static_cast<off_t>(offset),
                                        static_cast<int>(whence))));
}

void Wasi::fd_tell(Number number, Address result) { fd_seek(number, 0, SEEK_CUR, result); }

/// A full buffer tells the module to ask again, from the last entry that it got whole.
void Wasi::fd_readdir(Number number, Address buffer, Size size, Wide cookie, Address result) {
  if (!file(number).leads_on) throw Errno{ENOTDIR};
  const int folder = file(number).fd.get();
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

void Wasi::fd_advise(Number number, Wide /*offset*/, Wide /*size*/, Flags /*advice*/) {
  file(number);
}

void Wasi::fd_allocate(Number number, Wide offset, Wide size) {
  const int error =
      posix_fallocate(writable(number), static_cast<off_t>(offset), static_cast<off_t>(size));
  if (error != 0) throw Errno{error};
}

void Wasi::fd_datasync(Number number) { checked(fdatasync(file(number).fd.get())); }

void Wasi::fd_sync(Number number) { checked(fsync(file(number).fd.get())); }

// Descriptors.

void Wasi::fd_close(Number number) {
  // Over NFS, a write may fail only now.
  checked(close(file(number).fd.release()));
}

void Wasi::fd_renumber(Number from, Number to) {
  file(from);
  if (from != to) file(to) = std::move(file(from));
}

void Wasi::fd_prestat_get(Number number, Address result) {
  const std::string& name = file(number).granted_as;
  if (name.empty()) throw Errno{EBADF};
  instance_.store(result, std::array<Size, 2>{0, static_cast<Size>(name.size())});
}

void Wasi::fd_prestat_dir_name(Number number, Address buffer, Size size) {
  const std::string& name = file(number).granted_as;
  if (size < name.size()) throw Errno{ENAMETOOLONG};
  std::memcpy(instance_.at(buffer, name.size()).data(), name.data(), name.size());
}

/// Rights only describe a file here. Its mode, and its folder's grant, are what hold.
void Wasi::fd_fdstat_get(Number number, Address result) {
  constexpr Wide kAllRights = (Wide{1} << 30) - 1;
  constexpr Wide kMaySeekAndTell = Wide{1} << 2 | Wide{1} << 5;
  const int fd = file(number).fd.get();
  struct stat status{};
  checked(fstat(fd, &status));
  const int mode = checked(fcntl(fd, F_GETFL));
  Wide rights = kAllRights;
  if ((mode & O_ACCMODE) == O_RDONLY) rights &= ~kMayWrite;
  if ((mode & O_ACCMODE) == O_WRONLY) rights &= ~kMayRead;
  const bool is_terminal = isatty(fd) != 0 || (setting_.wants_lines && !file(number).leads_on);
  if (is_terminal) rights &= ~kMaySeekAndTell;
  const Wide flags =
      ((mode & O_APPEND) != 0 ? kAppends : 0) | ((mode & O_NONBLOCK) != 0 ? kDoesNotBlock : 0);
  const Wide type = is_terminal ? kCharacterDevice : file_type_of(status.st_mode);
  instance_.store(result, std::array{type | flags << 16, rights, kAllRights});
}

int Wasi::open_flags_of(Flags descriptor_flags, Flags how) {
  // Each list is in the order of WASI's bits.
  const auto chosen = [](Flags bits, std::initializer_list<int> meanings) {
    int flags = 0;
    for (const int meaning : meanings) {
      if ((bits & 1U) != 0) flags |= meaning;
      bits >>= 1U;
    }
    return flags;
  };
  return chosen(descriptor_flags, {O_APPEND, O_DSYNC, O_NONBLOCK, O_RSYNC, O_SYNC}) |
         chosen(how, {O_CREAT, O_DIRECTORY, O_EXCL, O_TRUNC});
}

void Wasi::fd_fdstat_set_flags(Number number, Flags flags) {
  // Others share the standard streams, and a fresh instance would have them as they were left.
  if (!file(number).leads_on) throw Errno{ENOTSUP};
  checked(fcntl(file(number).fd.get(), F_SETFL, open_flags_of(flags)));
}

void Wasi::fd_fdstat_set_rights(Number number, Wide /*base*/, Wide /*inheriting*/) {
  file(number);
  throw Errno{ENOTSUP};
}

// What the file system knows of a file.

void Wasi::put_status(const struct stat& status, Address result) {
  instance_.store(
      result, std::array<Wide, 8>{status.st_dev, status.st_ino, file_type_of(status.st_mode),
                                  status.st_nlink, static_cast<Wide>(status.st_size),
                                  nanoseconds_of(status.st_atim), nanoseconds_of(status.st_mtim),
                                  nanoseconds_of(status.st_ctim)});
}

void Wasi::fd_filestat_get(Number number, Address result) {
  struct stat status{};
  checked(fstat(file(number).fd.get(), &status));
  put_status(status, result);
}

void Wasi::fd_filestat_set_size(Number number, Wide size) {
  checked(ftruncate(writable(number), static_cast<off_t>(size)));
}

std::array<timespec, 2> Wasi::times_of(Wide accessed, Wide modified, Flags which) {
  const auto time_of = [](Wide time, Flags how) -> timespec {
    if ((how & 2U) != 0) return {0, UTIME_NOW};
    if ((how & 1U) == 0) return {0, UTIME_OMIT};
    return {static_cast<time_t>(time / 1'000'000'000), static_cast<long>(time % 1'000'000'000)};
  };
  return {time_of(accessed, which), time_of(modified, which >> 2)};
}

void Wasi::fd_filestat_set_times(Number number, Wide accessed, Wide modified, Flags which) {
  checked(futimens(writable(number), times_of(accessed, modified, which).data()));
}

}  // namespace fallow::wasm
