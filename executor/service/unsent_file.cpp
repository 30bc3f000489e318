#include "executor/service/unsent_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/filesystem.hpp"
#include "common/base/log.hpp"
#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

constexpr std::uint32_t kUnsentVersion = 1;

}  // namespace

v1::Unsent UnsentFile::load() {
  v1::Unsent unsent;
  exists_ = !path_.empty() && access(path_.c_str(), F_OK) == 0;
  if (exists_ && !unsent.ParseFromString(read_file(path_))) {
    log::warning("{} is damaged, and the usage in it is lost", quote(path_));
    return {};
  }
  if (unsent.version() > kUnsentVersion) {
    fail(ErrorCode::bad_config, "{} is of version {}, and this release reads {}. Upgrade Fallow",
         quote(path_), unsent.version(), kUnsentVersion);
  }
  return unsent;
}

void UnsentFile::save(v1::Unsent unsent) {
  if (path_.empty()) return;
  if (unsent.usage().empty() && unsent.incidents().empty()) {
    if (std::exchange(exists_, false)) unlink(path_.c_str());
    return;
  }
  unsent.set_version(kUnsentVersion);
  const std::string draft = path_ + ".new";
  try {
    make_folder_for(path_);
    const Fd file(check_system(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600),
                               "write " + quote(draft)));
    write_all(file.get(), unsent.SerializeAsString(), quote(draft));
    check_system(rename(draft.c_str(), path_.c_str()), "replace " + quote(path_));
    exists_ = true;
  } catch (const Error& error) {
    log::warning("{}. A restart before the manager is back would lose usage", error.what());
  }
}

}  // namespace fallow::executor
