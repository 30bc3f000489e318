#include "client/code/image_registry.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/capture.hpp"
#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/locations.hpp"
#include "common/base/text.hpp"

namespace fallow::image {
namespace {

namespace fs = std::filesystem;

constexpr Duration kCopyWithin = 1h;
constexpr const char* kLastingLogIns = "~/.config/containers/auth.json";
constexpr Bytes kMostPulled = 10 * kGiB;

/// As for Docker, such a registry need not have TLS.
bool is_on_loopback(const std::string& reference) {
  return std::ranges::any_of(std::array{"localhost", "127.0.0.1", "[::1]"},
                             [&](const std::string& host) {
                               return reference.starts_with("docker://" + host + ":") ||
                                      reference.starts_with("docker://" + host + "/");
                             });
}

/// The first of the places that containers-policy.json(5) lists; older skopeos know only some.
std::string find_policy() {
  if (const std::string named = environment_variable("CONTAINERS_POLICY_JSON").value_or("");
      !named.empty())
    return named;
  const fs::path own = fs::path(user_config_folder()).parent_path();
  for (const fs::path& folder :
       {own, fs::path(expand_home("~/.config")), fs::path("/etc"), fs::path("/usr/share")}) {
    // One that cannot be read must make skopeo fail, and not be passed over.
    const fs::path path = folder / "containers/policy.json";
    if (std::error_code ignored;
        fs::symlink_status(path, ignored).type() != fs::file_type::not_found &&
        (folder != own || fs::exists(folder / "containers", ignored)))
      return path;
  }
  return "";
}

/// skopeo refuses NAME:TAG@DIGEST, in which the digest decides.
std::string without_needless_tag(const std::string& reference) {
  const std::size_t digest = reference.find("@sha256:");
  const std::size_t tag = reference.find_last_of(":/", digest);
  const bool has_both =
      reference.starts_with("docker://") && digest != std::string::npos && reference[tag] == ':';
  return has_both ? reference.substr(0, tag) + reference.substr(digest) : reference;
}

}  // namespace

void copy_image(const std::string& from, const std::string& to) {
  if (find_program("skopeo").empty())
    fail(ErrorCode::system,
         "registries are reached through skopeo, which is not in PATH. Install it");
  Command skopeo{{"skopeo", "copy", "--quiet", "--remove-signatures"}};
  // A site's policy on signatures holds. But skopeo does not run without one.
  const std::string policy = find_policy();
  skopeo.arguments.insert(skopeo.arguments.begin() + 1,
                          policy.empty() ? "--insecure-policy" : "--policy=" + policy);
  // Log-ins are kept there by default, and a job has the variable but not the folder.
  const std::string runtime = value_of(skopeo.environment, "XDG_RUNTIME_DIR");
  if (value_of(skopeo.environment, "REGISTRY_AUTH_FILE").empty() && !runtime.empty() &&
      access(runtime.c_str(), X_OK) != 0)
    set_variable(skopeo.environment, "REGISTRY_AUTH_FILE=" + expand_home(kLastingLogIns));
  if (is_on_loopback(from)) skopeo.arguments.emplace_back("--src-tls-verify=false");
  if (is_on_loopback(to)) skopeo.arguments.emplace_back("--dest-tls-verify=false");
  skopeo.arguments.insert(skopeo.arguments.end(), {"--", without_needless_tag(from), to});
  try {
    output_of(skopeo, kCopyWithin);
  } catch (const Error& error) {
    const std::string said = error.what();
    const std::size_t message = said.rfind("msg=");
    fail(ErrorCode::bad_code,
         "cannot copy {} to {}: {}. Check the name, and `skopeo login`; for jobs, with `--authfile "
         "{}`",
         quote(from), quote(to), message == std::string::npos ? said : said.substr(message + 4),
         kLastingLogIns);
  }
}

OciReference fetch(const std::string& reference) {
  if (!reference.starts_with("docker://")) return OciReference::parse(reference);
  // One folder for all, so that a layer is pulled once.
  OciReference place{user_cache_folder() + "/pulled", sha256(reference).substr(0, 32)};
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
  // A lease has its layers open. Layers are shared between images, so all of them go.
  if (fs::exists(place.folder) && size_of_tree(place.folder) > kMostPulled)
    remove_tree(place.folder);
  copy_image(reference, place.reference());
  return place;
}

}  // namespace fallow::image
