#include "client/code/image_code.hpp"

#include <unistd.h>

#include <numeric>

#include "client/code/image_registry.hpp"
#include "common/base/digest.hpp"
#include "common/wasm/functions.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::client {
namespace {

/// A tar file with one file in it. libarchive would slow the start of every client.
std::string tar_of(const std::string& path, std::string_view contents) {
  constexpr std::size_t kBlock = 512;
  std::string tar(kBlock, '\0');
  const auto put = [&](std::size_t at, const std::string& field) {
    field.copy(&tar[at], field.size());
  };
  put(0, path);
  put(100, "0000644");  // Its mode.
  put(124, fmt::format("{:011o}", contents.size()));
  put(148, "        0");  // Blanks for the checksum, and the type of a plain file.
  put(257, "ustar");
  put(263, "00");
  put(148, fmt::format("{:07o}", std::accumulate(tar.begin(), tar.end(), 0)));
  tar += contents;
  tar.resize(round_up(tar.size(), kBlock) + 2 * kBlock);
  return tar;
}

}  // namespace

ImageCode ImageCode::of_module(std::string_view module) {
  const std::vector<std::string> functions = wasm::functions_of(wasm::ModuleInfo::of(module));
  const std::string tar = tar_of(std::string("fallow/") + wire::kModuleName, module);
  const std::string digest = sha256(tar);
  ImageCode code;
  code.image_.digest = sha256(module);
  code.image_.layers = {{.digest = digest, .size = tar.size(), .diff_id = digest}};
  code.image_.description = {"wasm", functions, {{"", {{"", image::needs_of_modules()}}}}, digest};
  code.layers_[digest] = make_memfd("fallow-module", tar);
  return code;
}

ImageCode::ImageCode(const std::string& reference)
    : image_(image::Image::read(image::fetch(reference))) {
  (void)image_.described();
  if (image_.layers.empty()) fail(ErrorCode::bad_code, "it has no layers. Build it again");
  for (const image::Layer& layer : image_.layers) layers_[layer.digest] = image_.open_layer(layer);
}

bool ImageCode::has_own_layer() const {
  return image_.layers.back().diff_id == description().own_layer;
}

image::Points ImageCode::points() const {
  image::Points points = description().points;
  const bool is_only_source = description().kind == "source" && image_.layers.size() == 1;
  if (!is_only_source && !description().is_wasm())
    points.insert(points.begin(), {"", {{"", {"arch=" + image_.architecture}}}});
  return points;
}

std::string ImageCode::read_piece(const std::string& digest, Bytes offset) const {
  const auto layer = layers_.find(digest);
  if (layer == layers_.end())
    fail(ErrorCode::protocol, "the node asked for a layer that the image does not have");
  const Bytes size = file_size(layer->second.get());
  std::string piece(std::min(wire::kLayerPiece, size - std::min(size, offset)), '\0');
  const ssize_t count = piece.empty() ? 0
                                      : pread(layer->second.get(), piece.data(), piece.size(),
                                              static_cast<off_t>(offset));
  piece.resize(static_cast<std::size_t>(check_system(count, "read the image")));
  return piece;
}

}  // namespace fallow::client
