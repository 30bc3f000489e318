#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "common/base/units.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::image {

struct TarEntry {
  enum class Type { file, folder, symbolic_link, hard_link, other };

  Type type = Type::other;
  std::string path{};
  std::string link{};
  mode_t mode = 0;
  Bytes size = 0;
};

/// Gives the next piece of something, which lasts until the next call. At the end it is empty.
using Pieces = std::function<std::string_view()>;

/// Visits each entry of a layer, however it is compressed, with a file's contents. Throws
/// `bad_code` if the layer is damaged, which for a wrong digest is known only at the end.
void read_layer(const wire::Layer& layer, const Pieces& blob,
                const std::function<void(const TarEntry&, const Pieces& contents)>& visit);

}  // namespace fallow::image
