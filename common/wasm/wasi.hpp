#pragma once

#include <sys/stat.h>
#include <sys/uio.h>

#include "common/base/process.hpp"
#include "common/wasm/folders.hpp"
#include "common/wasm/imports.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::wasm {

/// A time as WASI has it.
inline std::uint64_t nanoseconds_of(const timespec& time) {
  return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
         static_cast<std::uint64_t>(time.tv_nsec);
}

/// WASI preview 1, without sockets. Each private method is the import of its name, and what it
/// throws as an Errno is that import's result.
class Wasi : NonMovable {
 public:
  struct Setting {
    std::vector<std::string> arguments;
    Environment environment;
    /// All that it sees of the file system.
    std::vector<wire::Mount> folders;
    /// Has the C library write each line at once, as to a terminal.
    bool wants_lines = false;
  };

  /// Throws if a folder cannot be opened.
  Wasi(Instance& instance, Setting setting);

  /// With no `wasi`, they serve only to check a module.
  static std::vector<Offer> offers(Wasi* wasi);

  /// For a fresh instance: closes what the last one had opened.
  void reset();
  /// The end of what the module has written to standard error, since this was last cleared.
  std::string last_words;

 private:
  using Number = std::uint32_t;  ///< A descriptor's.
  using Size = std::uint32_t;
  using Flags = std::uint32_t;
  using Wide = std::uint64_t;

  struct File {
    Fd fd;
    bool is_read_only = false;
    /// Paths may start from it. A standard stream that is a folder has not been granted.
    bool leads_on = true;
    std::string granted_as{};
  };

  // In wasi.cpp.

  void args_get(Address pointers, Address texts);
  void args_sizes_get(Address count, Address bytes);
  void environ_get(Address pointers, Address texts);
  void environ_sizes_get(Address count, Address bytes);
  void clock_res_get(Number clock, Address result);
  void clock_time_get(Number clock, Wide precision, Address result);
  void random_get(Address buffer, Size size);
  void sched_yield();
  void poll_oneoff(Address subscriptions, Address events, Size count, Address result);
  void proc_exit(std::uint32_t status);

  void grant(const std::string& path, const std::string& name, bool is_read_only);
  void grant_relative_names(const wire::Mount& folder, const std::string& prefix);
  void put_texts(const std::vector<std::string>& texts, Address pointers, Wide place);
  void put_sizes(const std::vector<std::string>& texts, Address count, Address bytes);

  // In wasi_files.cpp.

  void fd_advise(Number number, Wide offset, Wide size, Flags advice);
  void fd_allocate(Number number, Wide offset, Wide size);
  void fd_close(Number number);
  void fd_datasync(Number number);
  void fd_sync(Number number);
  void fd_fdstat_get(Number number, Address result);
  void fd_fdstat_set_flags(Number number, Flags flags);
  void fd_fdstat_set_rights(Number number, Wide base, Wide inheriting);
  void fd_filestat_get(Number number, Address result);
  void fd_filestat_set_size(Number number, Wide size);
  void fd_filestat_set_times(Number number, Wide accessed, Wide modified, Flags which);
  void fd_prestat_get(Number number, Address result);
  void fd_prestat_dir_name(Number number, Address buffer, Size size);
  void fd_read(Number number, Address vectors, Size count, Address result);
  void fd_pread(Number number, Address vectors, Size count, Wide offset, Address result);
  void fd_write(Number number, Address vectors, Size count, Address result);
  void fd_pwrite(Number number, Address vectors, Size count, Wide offset, Address result);
  void fd_readdir(Number number, Address buffer, Size size, Wide cookie, Address result);
  void fd_renumber(Number from, Number to);
  void fd_seek(Number number, Wide offset, Flags whence, Address result);
  void fd_tell(Number number, Address result);

  File& file(Number number);
  int writable(Number number);
  std::vector<iovec> vectors_at(Address vectors, Size count);
  void put_status(const struct stat& status, Address result);
  static std::array<timespec, 2> times_of(Wide accessed, Wide modified, Flags which);
  static int open_flags_of(Flags descriptor_flags, Flags how = 0);

  // In wasi_paths.cpp.

  void path_open(Number from, Flags lookup, Address path, Size size, Flags how, Wide rights,
                 Wide inheriting, Flags flags, Address result);
  void path_create_directory(Number from, Address path, Size size);
  void path_remove_directory(Number from, Address path, Size size);
  void path_unlink_file(Number from, Address path, Size size);
  void path_filestat_get(Number from, Flags lookup, Address path, Size size, Address result);
  void path_filestat_set_times(Number from, Flags lookup, Address path, Size size, Wide accessed,
                               Wide modified, Flags which);
  void path_link(Number from, Flags lookup, Address path, Size size, Number new_from,
                 Address new_path, Size new_size);
  void path_rename(Number from, Address path, Size size, Number new_from, Address new_path,
                   Size new_size);
  void path_symlink(Address target, Size target_size, Number from, Address path, Size size);
  void path_readlink(Number from, Address path, Size size, Address buffer, Size room,
                     Address result);

  Place place(Number from, Address path, Size size, Flags lookup = 0);
  Place place_to_change(Number from, Address path, Size size, Flags lookup = 0);

  static constexpr Wide kMayRead = Wide{1} << 1;
  static constexpr Wide kMayWrite = Wide{1} << 6;

  Instance& instance_;
  Setting setting_;
  Folders folders_;
  /// The standard streams and the granted folders, as each instance gets them.
  std::vector<File> first_files_;
  /// By number. One with no descriptor is free.
  std::vector<File> files_;
};

}  // namespace fallow::wasm
