#include "client/lib/image_code.hpp"

#include <unistd.h>

#include "common/image/registry.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::client {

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
  if (!is_only_source) points.insert(points.begin(), {"", {{"", {"arch=" + image_.architecture}}}});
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
