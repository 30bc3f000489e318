#pragma once

#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/mapping.hpp"

/// The files that a command's arguments name. "-" is the standard stream.
namespace fallow::cli {

class InputFile {
 public:
  /// Reads it whole, and refuses more than `limit` bytes.
  InputFile(const std::string& path, std::size_t limit);

  [[nodiscard]] ByteView bytes() const { return std::as_bytes(std::span(data_)); }
  [[nodiscard]] std::string_view text() const { return data_; }

 private:
  std::string data_;
};

/// A regular file gets all of its new contents or keeps its old ones.
class OutputFile : NonMovable {
 public:
  /// Throws now if it could not be written later.
  explicit OutputFile(std::string path);

  void commit(std::string_view data);

 private:
  std::string path_;
  Fd stream_;  ///< Set if it is a pipe or a device, which cannot be replaced.
};

/// Throws for errno: as an error of the system's if other files would fail too, as on a full disk.
[[noreturn]] void fail_to_write(const std::string& path);

/// Makes the folder if it is not there, and throws unless files can be written in it.
void prepare_folder(const std::string& path);

}  // namespace fallow::cli
