#pragma once

#include "client/code/image_layout.hpp"

namespace fallow::client {

/// An image that a lease runs. Its layers stay open, so that a rebuild cannot change the lease.
class ImageCode {
 public:
  /// Pulls it if need be. Throws unless it is whole, and has functions.
  explicit ImageCode(const std::string& reference);
  /// An image, in memory, of a Wasm module and nothing else. Throws unless a worker could run it.
  static ImageCode of_module(std::string_view module);

  [[nodiscard]] const image::Image& image() const { return image_; }
  [[nodiscard]] const image::Description& description() const { return image_.described(); }
  /// The description's, with the architecture that its layers tie it to.
  [[nodiscard]] image::Points points() const;
  [[nodiscard]] bool has_own_layer() const;
  /// Empty past the layer's end.
  [[nodiscard]] std::string read_piece(const std::string& digest, Bytes offset) const;

 private:
  ImageCode() = default;

  image::Image image_;
  std::map<std::string, Fd> layers_;
};

}  // namespace fallow::client
