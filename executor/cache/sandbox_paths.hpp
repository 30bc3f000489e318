#pragma once

#include "common/wire/sandbox.hpp"
#include "executor/cache/image_cache.hpp"

/// Where things are in a sandbox.
namespace fallow::executor {

inline constexpr const char* kImageFolder = "/fallow";
inline constexpr const char* kKitFolder = "/.fallow/kit";
inline constexpr const char* kBuildFolder = "/.fallow/build";
inline constexpr const char* kLibraryName = "function.so";
inline constexpr const char* kVerbsConfig = "/etc/libibverbs.d";

// The kit's folders.
inline constexpr const char* kKitStack =
    "/stack";  ///< What must be the node's: RDMA, and the GPU's driver.
inline constexpr const char* kKitGlibc = "/glibc";
inline constexpr const char* kKitCxx = "/cxx";
inline constexpr const char* kKitRest =
    "/rest";  ///< What the stack needs, and the image may have too.

/// Where the image's /fallow is on the node.
inline std::filesystem::path image_folder(const ImageCache& cache, const wire::Enter& order) {
  return cache.files_of(order.own.key.empty() ? order.base.key : order.own.key).string() +
         kImageFolder;
}

}  // namespace fallow::executor
