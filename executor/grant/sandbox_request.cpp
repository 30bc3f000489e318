#include "executor/grant/sandbox_request.hpp"

#include <filesystem>

#include "common/base/digest.hpp"
#include "common/base/text.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/limits.hpp"

namespace fallow::executor {
namespace {

constexpr std::size_t kKeyLength = 32;

/// A key covers all that its entry is made from.
template <class... Parts>
std::string key_of(const Parts&... parts) {
  wire::Encoder encoder;
  encoder(parts...);
  return sha256(encoder.take()).substr(0, kKeyLength);
}

bool is_plain_path(const std::string& path) {
  return path.starts_with('/') && path.find('\0') == std::string::npos &&
         std::filesystem::path(path).lexically_normal() == path;
}

void insist(bool is_well_formed) {
  if (!is_well_formed)
    fail(ErrorCode::protocol, "the start order's image or sandbox is malformed, or past a limit");
}

std::string choose_sandbox(const v1::HostRequest::Start& start, const ImageSettings& images) {
  std::string name = start.sandbox().name();
  // A module is its own sandbox.
  if (name.empty() && start.abi() == v1::ABI_WASM) name = images.for_libraries;
  if (name.empty())
    name = start.has_image() ||
                   (images.for_libraries == "process" && !start.sandbox().mounts().empty())
               ? images.for_images
               : images.for_libraries;
  if (images.capabilities.features.contains("sandbox." + name)) return name;
  fail(ErrorCode::forbidden,
       "it has no sandbox {}, or the site does not allow it. See `fallow nodes --json`",
       name.empty() ? "for images" : quote(name));
}

void add_layers(wire::Enter& order, const v1::ImageOrder& image, const ImageSettings& images) {
  insist(image.layers_size() > 0 &&
         static_cast<std::size_t>(image.layers_size()) <= limits::kLayers);
  for (const v1::ImageOrder::Layer& layer : image.layers()) {
    insist(is_sha256(layer.digest()));
    order.base.layers.push_back({layer.digest(), layer.size()});
  }
  if (image.has_own_layer()) {
    order.own.layers = {order.base.layers.back()};
    order.base.layers.pop_back();
  }
  for (wire::Layers* part : {&order.base, &order.own}) {
    if (!part->layers.empty()) part->key = key_of(images.boot, part == &order.base, part->layers);
  }
}

void add_build(wire::Enter& order, const v1::ImageOrder& image, const ImageSettings& images,
               std::size_t cores, bool is_module) {
  const node::NodeCapabilities& capabilities = images.capabilities;
  if (!is_module && !capabilities.sandboxes.contains("bubblewrap"))
    fail(ErrorCode::forbidden, "it cannot build, for lack of bwrap");
  insist(!image.builds_in_base() || !order.base.key.empty());
  order.build = {"",
                 {image.build_arguments().begin(), image.build_arguments().end()},
                 capabilities.build_environment,
                 image.builds_in_base(),
                 capabilities.build_folders,
                 is_module ? "" : capabilities.sandboxes.at("bubblewrap")};
  std::vector<std::string> features;
  for (const auto& [name, value] : capabilities.features)
    features.insert(features.end(), {name, value});
  // Nodes of several kinds may have been given one folder.
  order.build.key =
      key_of(order.kit, order.base.key, order.own.key, order.build, order.environment, features);
  order.build.environment.push_back(fmt::format("JOBS={}", cores));
}

void add_image(wire::Enter& order, const v1::ImageOrder& image, const ImageSettings& images,
               std::size_t cores, bool is_module) {
  insist(!is_module ||
         (image.layers_size() == 1 && image.has_own_layer() && image.variant().empty()));
  insist(image.needs_size() <= limits::kNeeds);
  const std::string why =
      image::why_unmet({image.needs().begin(), image.needs().end()}, images.capabilities.features);
  if (!why.empty()) fail(ErrorCode::never_fits, "it cannot run the image: {}", why);
  add_layers(order, image, images);
  if (order.sandbox == "process" && !order.base.key.empty())
    fail(ErrorCode::bad_code,
         "an image that stands on a base cannot be a plain process. Choose another sandbox");
  order.environment = {image.environment().begin(), image.environment().end()};
  order.variant = image.variant();
  insist(order.variant.find('/') == std::string::npos && order.variant != ".." &&
         order.variant.empty() != image.build_arguments().empty());
  if (order.variant.empty()) add_build(order, image, images, cores, is_module);
}

}  // namespace

std::optional<wire::Enter> sandbox_request(const v1::HostRequest::Start& start,
                                           const Settings& settings, std::size_t cores) {
  const ImageSettings& images = settings.images;
  const std::string sandbox = choose_sandbox(start, images);
  insist(start.sandbox().ByteSizeLong() + start.image().ByteSizeLong() <= limits::kEnvironment);
  insist(start.sandbox().container().empty() || (sandbox == "apptainer" && !start.has_image() &&
                                                 is_plain_path(start.sandbox().container())));
  if (sandbox == "process" && !start.has_image()) return {};

  const bool has_gpus = images.capabilities.features.contains("gpu");
  wire::Enter order{.sandbox = sandbox,
                    .container = start.sandbox().container(),
                    .has_gpus = has_gpus,
                    .most_unpacked = images.max_size,
                    .kit = key_of(images.boot, images.system_stamp, has_gpus)};
  if (sandbox != "process") order.program = images.capabilities.sandboxes.at(sandbox);
  for (const v1::SandboxOrder::Mount& mount : start.sandbox().mounts()) {
    insist(is_plain_path(mount.source()) && is_plain_path(mount.target()));
    order.mounts.push_back({mount.source(), mount.target(), mount.read_only()});
  }
  if (start.has_image()) {
    add_image(order, start.image(), images, cores, start.abi() == v1::ABI_WASM);
  } else if (order.container.empty()) {
    const std::string path =
        value_of({start.environment().begin(), start.environment().end()}, "LD_LIBRARY_PATH");
    if (!path.empty()) order.environment = {"LD_LIBRARY_PATH=" + path};
  }
  return order;
}

}  // namespace fallow::executor
