#pragma once

#include "common/wasm/folders.hpp"
#include "common/wasm/wasi_types.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::wasm {

/// A module's descriptors. Its methods throw an Errno.
class FileTable {
 public:
  struct File {
    Fd fd;
    bool is_read_only = false;
    /// Paths may start from it. A standard stream that is a folder has not been granted.
    bool leads_on = true;
    std::string granted_as{};
  };

  /// The module's C library puts `prefix` before a relative path. Throws an Error if a folder
  /// cannot be opened.
  FileTable(std::vector<wire::Mount> mounts, const std::string& prefix);

  /// Closes all but the standard streams and the granted folders.
  void reset();
  File& file(Number number);
  int writable(Number number);
  /// The lowest that is free.
  [[nodiscard]] Number next_number() const;
  void put(Number number, File file);
  [[nodiscard]] const Folders& folders() const { return folders_; }

 private:
  void grant(const std::string& path, const std::string& name, bool is_read_only);
  void grant_relative_names(const wire::Mount& folder, const std::string& prefix);

  Folders folders_;
  /// The standard streams and the granted folders, as each instance gets them.
  std::vector<File> first_files_;
  /// By number. One with no descriptor is free.
  std::vector<File> files_;
};

}  // namespace fallow::wasm
