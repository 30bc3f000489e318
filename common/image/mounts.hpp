#pragma once

#include "common/wire/sandbox.hpp"

namespace fallow::image {

/// Absolute, and with no "..", "~" or slash at its end.
std::string plain_path(const std::string& path);

/// Reads PATH[:TARGET][:ro].
wire::Mount parse_mount(const std::string& text);

}  // namespace fallow::image
