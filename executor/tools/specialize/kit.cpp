#include "executor/tools/specialize/kit.hpp"

#include <algorithm>
#include <array>

#include "common/base/filesystem.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/image/libraries.hpp"
#include "executor/cache/sandbox_paths.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;
using image::Family;
using image::libraries_of;
using Libraries = std::map<std::string, std::string>;

std::vector<std::string> verbs_providers(const Libraries& linked) {
  std::vector<std::string> paths;
  if (!fs::exists("/dev/infiniband") || !linked.contains("libibverbs.so.1")) return paths;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(
           fs::path(linked.at("libibverbs.so.1")).replace_filename("libibverbs"), ignored))
    paths.push_back(entry.path());
  return paths;
}

bool is_of_the_stack(const std::string& name) {
  constexpr std::array kWords{"libfabric", "-rdmav", "libmlx", "libefa", "libpsm", "libcxi"};
  return std::ranges::any_of(
      kWords, [&](const char* word) { return name.find(word) != std::string::npos; });
}

}  // namespace

void make_kit(const fs::path& folder, bool has_gpus) {
  const std::string worker = sibling_program("fallow-worker");
  const Libraries linked = libraries_of(worker, {});
  const std::vector<std::string> providers = verbs_providers(linked);
  std::vector<std::string> more = image::members_of(Family::glibc);
  more.emplace_back("libfabric.so.1");
  std::ranges::copy(providers, std::back_inserter(more));
  if (has_gpus) std::ranges::copy(image::members_of(Family::gpu_driver), std::back_inserter(more));

  copy_contents(worker, folder / "fallow-worker");
  for (const auto& [name, path] : libraries_of(worker, more)) {
    const Family family = image::family_of(name);
    const char* part =
        family == Family::gpu_driver || linked.contains(name) || is_of_the_stack(name) ? kKitStack
                                                                                       : kKitRest;
    if (family == Family::glibc) part = kKitGlibc;
    if (family == Family::cxx) part = kKitCxx;
    if (!path.empty()) copy_contents(path, folder.string() + part + "/" + name);
  }
  // Some are other libraries under a second name, and those must be loaded once.
  for (const std::string& provider : providers) {
    const std::string real = fs::canonical(provider).filename();
    const fs::path copy =
        folder.string() + kKitStack + "/" + fs::path(provider).filename().string();
    const std::size_t version = real.find(".so.");
    if (version == std::string::npos) continue;
    const fs::path by_soname = copy.parent_path() / real.substr(0, real.find('.', version + 4));
    if (!fs::exists(by_soname)) fs::create_symlink(copy.filename(), by_soname);
  }
}

}  // namespace fallow::executor
