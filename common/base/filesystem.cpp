#include "common/base/filesystem.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"

namespace fallow {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path, Bytes limit) {
  const std::string name = quote(path.string());
  const Fd file(
      check_system(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "read " + name));
  return read_all(file.get(), limit, name);
}

void write_file(const fs::path& path, std::string_view contents) {
  const std::string name = quote(path.string());
  make_folder_for(path);
  Fd file(check_system(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                       "write " + name));
  write_all(file.get(), contents, name);
  check_system(close(file.release()), "write " + name);  // NFS reports a full quota only here.
}

void copy_contents(const fs::path& from, const fs::path& to) {
  make_folder_for(to);
  std::error_code error;
  fs::remove(to, error);
  if (!fs::copy_file(from, to, error))
    fail_errno("copy " + quote(from.string()) + " to " + quote(to.string()), error.value());
}

Bytes size_of_tree(const fs::path& folder) {
  constexpr Bytes kBlock = 512;
  Bytes size = 0;
  for (const auto& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    if (struct stat status{}; lstat(entry.path().c_str(), &status) == 0)
      size += kBlock * static_cast<Bytes>(status.st_blocks);
  }
  return size;
}

void remove_tree(const fs::path& path) noexcept {
  std::error_code error;
  fs::remove_all(path, error);
  if (!error) return;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (is_directory(entry->symlink_status(error))) chmod(entry->path().c_str(), S_IRWXU);
  }
  fs::remove_all(path, error);
}

TemporaryFolder::TemporaryFolder()
    : TemporaryFolder(environment_variable("TMPDIR").value_or("/tmp")) {}

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  std::string name = fs::absolute(parent) / "fallow-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_errno("make " + quote(name) + " (TMPDIR moves it)");
  path_ = fs::canonical(name);
}

}  // namespace fallow
