#pragma once

#include <sys/uio.h>

#include "common/wasm/file_table.hpp"
#include "common/wasm/instance.hpp"

namespace fallow::wasm {

/// WASI's imports for open files.
class WasiFiles {
 public:
  WasiFiles(Instance& instance, FileTable& table, bool wants_lines)
      : instance_(instance), table_(table), wants_lines_(wants_lines) {}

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

  std::string last_words;  ///< The end of what was written to standard error.

 private:
  std::vector<iovec> vectors_at(Address vectors, Size count);

  Instance& instance_;
  FileTable& table_;
  bool wants_lines_;
};

}  // namespace fallow::wasm
