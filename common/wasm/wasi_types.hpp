#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdint>

// WASI's types, and their conversions from and to Linux's.
namespace fallow::wasm {

using Number = std::uint32_t;  ///< A descriptor's.
using Size = std::uint32_t;
using Flags = std::uint32_t;
using Wide = std::uint64_t;

inline constexpr Wide kMayRead = Wide{1} << 1;
inline constexpr Wide kMayWrite = Wide{1} << 6;

/// A time as WASI has it.
inline std::uint64_t nanoseconds_of(const timespec& time) {
  return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
         static_cast<std::uint64_t>(time.tv_nsec);
}

/// WASI's number for the type in a file's mode.
inline std::uint8_t file_type_of(mode_t mode) {
  constexpr auto kTypes =
      std::to_array<mode_t>({0, S_IFBLK, S_IFCHR, S_IFDIR, S_IFREG, 0, S_IFSOCK, S_IFLNK});
  return static_cast<std::uint8_t>(
      static_cast<std::size_t>(std::ranges::find(kTypes, mode & S_IFMT) - kTypes.begin()) %
      kTypes.size());
}

inline int open_flags_of(Flags descriptor_flags, Flags how = 0) {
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

inline std::array<timespec, 2> times_of(Wide accessed, Wide modified, Flags which) {
  const auto time_of = [](Wide time, Flags how) -> timespec {
    if ((how & 2U) != 0) return {0, UTIME_NOW};
    if ((how & 1U) == 0) return {0, UTIME_OMIT};
    return {static_cast<time_t>(time / 1'000'000'000), static_cast<long>(time % 1'000'000'000)};
  };
  return {time_of(accessed, which), time_of(modified, which >> 2)};
}

inline std::array<Wide, 8> filestat_of(const struct stat& status) {
  return {status.st_dev,
          status.st_ino,
          file_type_of(status.st_mode),
          status.st_nlink,
          static_cast<Wide>(status.st_size),
          nanoseconds_of(status.st_atim),
          nanoseconds_of(status.st_mtim),
          nanoseconds_of(status.st_ctim)};
}

}  // namespace fallow::wasm
