#include "client/tools/cli/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/base/fail.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const char* action, const std::string& path, int number = errno) {
  fail(ErrorCode::invalid_argument, "cannot {} {}: {}", action, quote(path), errno_text(number));
}

/// The file that a write to `path` would reach, whether or not it exists yet.
fs::path behind_links(fs::path path) {
  std::error_code ignored;
  for (int depth = 0; depth < 40 && fs::is_symlink(path, ignored); ++depth) {
    path = path.parent_path() / fs::read_symlink(path, ignored);
  }
  return fs::absolute(path, ignored);
}

}  // namespace

InputFile::InputFile(const std::string& path, std::size_t limit) {
  if (path == "-") {
    if (isatty(STDIN_FILENO) != 0)
      notice("reading the input from the terminal: end it with Ctrl-D");
    data_ = read_all(STDIN_FILENO, limit, "standard input");
    return;
  }
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) refuse("read", path);
  if (std::error_code ignored; fs::is_directory(path, ignored)) refuse("read", path, EISDIR);
  data_ = read_all(file.get(), limit, quote(path));
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  struct stat status{};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (path_ == "-" || path_ == "/dev/stdout") {
    stream_ = duplicate(STDOUT_FILENO);
  } else if (exists && (!S_ISREG(status.st_mode) || status.st_nlink == 0)) {
    stream_.reset(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (!stream_) refuse("write", path_);
  } else if ((exists && access(path_.c_str(), W_OK) != 0) ||
             access(behind_links(path_).parent_path().c_str(), W_OK | X_OK) != 0) {
    refuse("write", path_);
  }
}

void OutputFile::commit(std::string_view data) {
  if (stream_)
    return write_all(stream_.get(), data, path_ == "-" ? "standard output" : quote(path_));
  const fs::path target = behind_links(path_);
  const fs::path draft = target.parent_path() / (".fallow-" + random_hex(8));
  Fd file = create_file(draft, O_EXCL);
  if (!file) fail_to_write(path_);
  try {
    if (struct stat old{}; stat(target.c_str(), &old) == 0) fchmod(file.get(), old.st_mode & 0777);
    write_all(file.get(), data, quote(path_));
    // A network file system reports a full quota only here.
    check_system(close(file.release()), "write " + quote(path_));
    if (rename(draft.c_str(), target.c_str()) != 0) fail_to_write(path_);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

void fail_to_write(const std::string& path) {
  for (const int of_this_file :
       {EACCES, EISDIR, ELOOP, ENAMETOOLONG, ENOTEMPTY, EPERM, EINVAL, EILSEQ}) {
    if (errno == of_this_file) refuse("write", path);
  }
  fail_errno("write " + quote(path));
}

void prepare_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) refuse("make the folder", path, error.value());
  if (access(path.c_str(), W_OK | X_OK) != 0) refuse("write in", path);
}

}  // namespace fallow::cli
