#pragma once

#include "common/wasm/file_table.hpp"
#include "common/wasm/instance.hpp"

namespace fallow::wasm {

/// WASI's imports that take paths.
class WasiPaths {
 public:
  WasiPaths(Instance& instance, FileTable& table) : instance_(instance), table_(table) {}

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

 private:
  DirEntry place(Number from, Address path, Size size, Flags lookup = 0);
  DirEntry place_to_change(Number from, Address path, Size size, Flags lookup = 0);

  Instance& instance_;
  FileTable& table_;
};

}  // namespace fallow::wasm
