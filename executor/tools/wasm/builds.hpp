#pragma once

#include "executor/cache/image_cache.hpp"
#include "executor/tools/specialize/module.hpp"

namespace fallow::executor {

/// What fallow-wasm compiles, in the user's cache on this node. Of the ranks that need the same
/// thing at once, one compiles it and the others wait.
class Builds {
 public:
  Builds();

  // Each gives the path of a library, which lasts for as long as this does.

  std::string module(const std::string& name, std::string_view bytes);
  /// Compiled with $MPICC, or else mpicc.
  std::string bridge();

 private:
  using Compile =
      std::function<void(const std::filesystem::path& library, const BuildEnvironment&)>;
  /// `origin` is all that it is made from, besides this boot and this program.
  std::string provide(const std::string& origin, const Compile& compile);

  ImageCache cache_;
  std::vector<Fd> held_;
};

}  // namespace fallow::executor
