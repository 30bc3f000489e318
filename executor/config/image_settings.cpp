#include "executor/config/image_settings.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "common/base/text.hpp"
#include "common/node/sandbox_probe.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::executor {
namespace {

void read_features(Config& config, image::Features& features) {
  std::vector<std::string> hidden;
  config.read("images.hide_features", hidden);
  for (const std::string& name : hidden) features.erase(lower(name));
  std::vector<std::string> added;
  config.read("images.add_features", added);
  config.check("images.add_features", [&] {
    for (const std::string& entry : added) {
      const std::string need = image::check_need(entry);
      const std::string name(variable_name(need));
      if (name.starts_with("sandbox") || name.ends_with('>'))
        fail(ErrorCode::bad_config, "{} cannot be added. Write NAME or NAME=VALUE", quote(entry));
      features[name] = value_of({need}, name);
    }
  });
}

void read_sandboxes(Config& config, ImageSettings& settings) {
  image::Features& features = settings.capabilities.features;
  const std::vector<std::string> all{wire::kSandboxes.begin(), wire::kSandboxes.end()};
  std::vector<std::string> allowed = all;
  config.read("sandbox.allowed", allowed);
  config.check("sandbox.allowed", [&] {
    for (const std::string& given : allowed) {
      const std::string name = wire::check_sandbox(given);
      if (name == "process" || settings.capabilities.sandboxes.contains(name))
        features["sandbox." + name];
    }
  });
  const auto read_default = [&](const std::string& key, const std::vector<std::string>& order) {
    std::vector<std::string> choices = all;
    choices.insert(choices.begin(), "auto");
    const std::string given = config.read_choice(key, choices);
    for (const std::string& name : given == "auto" ? order : std::vector{given}) {
      if (features.contains("sandbox." + name)) return name;
    }
    config.check(key, [&] {
      if (given != "auto")
        fail(ErrorCode::bad_config,
             "{} is not in sandbox.allowed, or its program is not in PATH, or the node has no user "
             "namespaces",
             given);
    });
    return std::string();
  };
  settings.for_libraries = read_default("sandbox.libraries", all);
  settings.for_images = read_default("sandbox.images", {all.begin() + 1, all.end()});
  config.check("sandbox.allowed", [&] {
    if (settings.for_libraries.empty())
      fail(ErrorCode::bad_config, "the node has none of these. Install one, or allow \"process\"");
  });
  if (!settings.for_images.empty()) features["sandbox"] = settings.for_images;
}

std::string stamp_of(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return fmt::format("{} {} {}.{};", path, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

}  // namespace

ImageSettings ImageSettings::read(Config& config, bool is_site) {
  // At a site workers can open no GPU.
  ImageSettings settings{.capabilities =
                             node::NodeCapabilities::discover(current_environment(), !is_site)};
  std::erase_if(settings.capabilities.sandboxes, [&](const auto& sandbox) {
    const std::string why = node::why_unusable(sandbox.first, sandbox.second, is_site);
    if (!why.empty()) settings.unusable[sandbox.first] = why;
    return !why.empty();
  });
  if (!settings.capabilities.sandboxes.contains("bubblewrap"))
    settings.capabilities.features.erase("bwrap");
  read_features(config, settings.capabilities.features);
  read_sandboxes(config, settings);
  settings.cache = environment_variable("FALLOW_IMAGE_CACHE")
                       .value_or(fmt::format("/var/tmp/fallow-images-{}", geteuid()));
  const std::string usual = settings.cache;
  config.read_path("images.cache", settings.cache);
  config.check("images.cache", [&] {
    if (is_site && settings.cache != usual)
      fail(ErrorCode::bad_config,
           "at a site each user's cache is below `scratch`. Set that instead");
  });
  settings.cache = std::filesystem::absolute(settings.cache);
  std::vector<std::string> folders;
  config.read("images.build_folders", folders);
  config.check("images.build_folders", [&] {
    for (const std::string& folder : folders) {
      if (!folder.starts_with('/') || folder == "/")
        fail(ErrorCode::bad_config, "{} is not the full path of a folder below /", quote(folder));
      settings.capabilities.build_folders.push_back(
          (std::filesystem::path(folder) / "").lexically_normal().parent_path());
    }
  });
  config.read_bytes("images.cache_size", settings.cache_size);
  settings.max_size = std::min(settings.max_size, settings.cache_size);
  config.read_bytes("images.max_size", settings.max_size);
  std::ifstream("/proc/sys/kernel/random/boot_id") >> settings.boot;
  settings.system_stamp = stamp_of(sibling_program("fallow-worker")) +
                          stamp_of("/etc/ld.so.cache") + stamp_of("/dev/infiniband");
  return settings;
}

}  // namespace fallow::executor
