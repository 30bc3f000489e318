#include "common/wasm/wasi_paths.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <climits>

namespace fallow::wasm {

DirEntry WasiPaths::place(Number from, Address path, Size size, Flags lookup) {
  const auto& start = table_.file(from);
  if (!start.leads_on) throw Errno{ENOTDIR};
  return table_.folders().find(start.fd.get(), start.is_read_only, instance_.text_at(path, size),
                               (lookup & 1U) != 0);
}

DirEntry WasiPaths::place_to_change(Number from, Address path, Size size, Flags lookup) {
  DirEntry found = place(from, path, size, lookup);
  found.check_writable();
  return found;
}

void WasiPaths::path_open(Number from, Flags lookup, Address path, Size size, Flags how,
                          Wide rights, Wide /*inheriting*/, Flags flags, Address result) {
  int mode = open_flags_of(flags, how) | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC;
  if ((rights & kMayWrite) != 0 && (mode & O_DIRECTORY) == 0)
    mode |= (rights & kMayRead) != 0 ? O_RDWR : O_WRONLY;

  const DirEntry found = place(from, path, size, (mode & O_EXCL) != 0 ? 0 : lookup);
  if ((mode & (O_CREAT | O_TRUNC | O_ACCMODE)) != 0) found.check_writable();
  const Number number = table_.next_number();
  instance_.store(result, number);
  Fd opened(checked(openat(found.folder.get(), found.name.c_str(), mode, 0666)));
  const bool is_read_only = table_.folders().is_read_only(opened.get(), found.is_read_only);
  table_.put(number, {std::move(opened), is_read_only});
}

void WasiPaths::path_create_directory(Number from, Address path, Size size) {
  const DirEntry found = place_to_change(from, path, size);
  checked(mkdirat(found.folder.get(), found.name.c_str(), 0777));
}

void WasiPaths::path_remove_directory(Number from, Address path, Size size) {
  const DirEntry found = place_to_change(from, path, size);
  table_.folders().check_movable(found);
  checked(unlinkat(found.folder.get(), found.name.c_str(), AT_REMOVEDIR));
}

void WasiPaths::path_unlink_file(Number from, Address path, Size size) {
  const DirEntry found = place_to_change(from, path, size);
  checked(unlinkat(found.folder.get(), found.name.c_str(), 0));
}

void WasiPaths::path_filestat_get(Number from, Flags lookup, Address path, Size size,
                                  Address result) {
  const DirEntry found = place(from, path, size, lookup);
  struct stat status{};
  checked(fstatat(found.folder.get(), found.name.c_str(), &status, AT_SYMLINK_NOFOLLOW));
  instance_.store(result, filestat_of(status));
}

void WasiPaths::path_filestat_set_times(Number from, Flags lookup, Address path, Size size,
                                        Wide accessed, Wide modified, Flags which) {
  const DirEntry found = place_to_change(from, path, size, lookup);
  checked(utimensat(found.folder.get(), found.name.c_str(),
                    times_of(accessed, modified, which).data(), AT_SYMLINK_NOFOLLOW));
}

/// A second name would make a read-only file writable, so the first must be writable too.
void WasiPaths::path_link(Number from, Flags lookup, Address path, Size size, Number new_from,
                          Address new_path, Size new_size) {
  const DirEntry old = place_to_change(from, path, size, lookup);
  const DirEntry added = place_to_change(new_from, new_path, new_size);
  checked(linkat(old.folder.get(), old.name.c_str(), added.folder.get(), added.name.c_str(), 0));
}

void WasiPaths::path_rename(Number from, Address path, Size size, Number new_from, Address new_path,
                            Size new_size) {
  const DirEntry old = place_to_change(from, path, size);
  const DirEntry added = place_to_change(new_from, new_path, new_size);
  for (const DirEntry* each : {&old, &added}) table_.folders().check_movable(*each);
  checked(renameat(old.folder.get(), old.name.c_str(), added.folder.get(), added.name.c_str()));
}

/// It could not follow a link out of its folders, but its user might; so it makes none that climbs.
void WasiPaths::path_symlink(Address target, Size target_size, Number from, Address path,
                             Size size) {
  const DirEntry added = place_to_change(from, path, size);
  if (target_size >= PATH_MAX) throw Errno{ENAMETOOLONG};
  const std::string text(instance_.text_at(target, target_size));
  if (text.find('\0') != std::string::npos) throw Errno{EINVAL};
  if (text.starts_with('/') || ("/" + text + "/").find("/../") != std::string::npos)
    throw Errno{EPERM};
  checked(symlinkat(text.c_str(), added.folder.get(), added.name.c_str()));
}

void WasiPaths::path_readlink(Number from, Address path, Size size, Address buffer, Size room,
                              Address result) {
  const DirEntry found = place(from, path, size);
  const std::string target = read_link(found.folder.get(), found.name).substr(0, room);
  std::memcpy(instance_.at(buffer, target.size()).data(), target.data(), target.size());
  instance_.store(result, static_cast<Size>(target.size()));
}

}  // namespace fallow::wasm
