#pragma once

#include "client/code/image_layout.hpp"

/// Registries, through skopeo, which knows the user's log-ins, proxies and certificates.
namespace fallow::image {

/// Each is "oci:..." or "docker://...".
void copy_image(const std::string& from, const std::string& to);

/// Where the image is on this machine. One in a registry is first pulled into the user's cache.
OciReference fetch(const std::string& reference);

}  // namespace fallow::image
