#include "common/image/registry.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <array>

#include "common/base/capture.hpp"
#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/locations.hpp"
#include "common/base/text.hpp"

namespace fallow::image {
namespace {

constexpr Duration kCopyWithin = 1h;

/// As for Docker, such a registry need not have TLS.
bool is_on_loopback(const std::string& reference) {
  return std::ranges::any_of(std::array{"localhost", "127.0.0.1", "[::1]"},
                             [&](const std::string& host) {
                               return reference.starts_with("docker://" + host + ":") ||
                                      reference.starts_with("docker://" + host + "/");
                             });
}

}  // namespace

void copy_image(const std::string& from, const std::string& to) {
  if (find_program("skopeo").empty())
    fail(ErrorCode::system,
         "registries are reached through skopeo, which is not in PATH. Install it");
  Command skopeo{{"skopeo", "copy", "--quiet", "--remove-signatures"}};
  // A site's policy on signatures holds. But skopeo does not run without one.
  if (!std::filesystem::exists("/etc/containers/policy.json") &&
      !std::filesystem::exists(expand_home("~/.config/containers/policy.json")))
    skopeo.arguments.emplace_back("--insecure-policy");
  if (is_on_loopback(from)) skopeo.arguments.emplace_back("--src-tls-verify=false");
  if (is_on_loopback(to)) skopeo.arguments.emplace_back("--dest-tls-verify=false");
  skopeo.arguments.insert(skopeo.arguments.end(), {"--", from, to});
  try {
    output_of(skopeo, kCopyWithin);
  } catch (const Error& error) {
    const std::string said = error.what();
    const std::size_t message = said.rfind("msg=");
    fail(ErrorCode::bad_code, "cannot copy {} to {}: {}. Check the name, and `skopeo login`",
         quote(from), quote(to), message == std::string::npos ? said : said.substr(message + 4));
  }
}

Place fetch(const std::string& reference) {
  if (!reference.starts_with("docker://")) return Place::parse(reference);
  // One folder for all, so that a layer is pulled once.
  Place place{user_cache_folder() + "/pulled", sha256(reference).substr(0, 32)};
  make_folder_for(place.folder);
  const std::string lock_path = place.folder.string() + ".lock";
  const Fd lock(check_system(open(lock_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600),
                             "write " + quote(lock_path) + " (XDG_CACHE_HOME moves it)"));
  flock(lock.get(), LOCK_EX);
  try {
    // A tag may have moved, and a digest cannot.
    if (reference.find("@sha256:") != std::string::npos && !Image::read(place).digest.empty())
      return place;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has yet to be pulled.
  }
  copy_image(reference, place.reference());
  return place;
}

}  // namespace fallow::image
