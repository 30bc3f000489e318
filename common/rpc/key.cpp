#include "common/rpc/key.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::rpc {
namespace {

constexpr std::string_view kFormat = "fallow-key-v1";
constexpr std::size_t kKeyBytes = 32;

[[noreturn]] void refuse(const std::string& path, std::string_view problem) {
  fail(ErrorCode::bad_config, "key file {}: {}", quote(path), problem);
}

}  // namespace

std::string new_key_text() { return fmt::format("{} {}\n", kFormat, random_hex(kKeyBytes)); }

std::optional<std::string> read_key(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == ENOENT) return {};
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) refuse(path, errno_text());
  if (!S_ISREG(status.st_mode)) refuse(path, "it is not a regular file");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    refuse(path, fmt::format("others can use it (mode {:03o}). Run `chmod 600` on it",
                             status.st_mode & 0777));
  }
  return parse_key(status.st_size <= 1024 ? read_all(file.get(), 1024, path) : "", path);
}

std::string parse_key(std::string_view text, const std::string& origin) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text = trim(text);
  const std::string_view format = text.substr(0, text.find_first_of(" \t\r\n"));
  if (format != kFormat && format.starts_with("fallow-key-v")) {
    refuse(origin, "it is from a later release. Upgrade Fallow");
  }
  std::string key = lower(trim(text.substr(format.size())));
  if (format != kFormat || key.size() != 2 * kKeyBytes ||
      key.find_first_not_of("0123456789abcdef") != std::string::npos) {
    refuse(origin, "it holds no Fallow key. Copy the file that fallow-manager made");
  }
  return key;
}

bool make_key(const std::string& path) {
  if (access(path.c_str(), F_OK) == 0) return false;
  make_folder_for(path);
  // Written aside and then linked, so that nobody reads half a key and none is overwritten.
  std::string draft = path + ".XXXXXX";
  const Fd file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) refuse(path, "cannot make it: " + errno_text() + ". Set key_file to a writable place");
  int failure = 0;
  try {
    write_all(file.get(), new_key_text(), path);
    if (fsync(file.get()) != 0 || link(draft.c_str(), path.c_str()) != 0) failure = errno;
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
  unlink(draft.c_str());
  if (failure != 0 && failure != EEXIST) refuse(path, "cannot make it: " + errno_text(failure));
  return failure == 0;
}

}  // namespace fallow::rpc
