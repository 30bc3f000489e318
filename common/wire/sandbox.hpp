#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <variant>
#include <vector>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

/// How a worker gets into its sandbox, and gets the image that it finds there.
namespace fallow::wire {

inline constexpr std::array kSandboxes{"process", "bubblewrap", "oci", "apptainer"};

/// In the /fallow of a Wasm image.
inline constexpr const char* kModuleName = "module.wasm";

/// Returns a sandbox's proper name, or throws.
inline std::string check_sandbox(const std::string& given) {
  const std::string name = lower(given) == "bwrap" ? "bubblewrap" : lower(given);
  if (std::ranges::count(kSandboxes, name) > 0) return name;
  fail(ErrorCode::invalid_argument, "there is no sandbox {}. Choose from: {}", quote(given),
       join({kSandboxes.begin(), kSandboxes.end()}, ", "));
}

struct Mount {
  std::string source;
  std::string target;
  bool read_only = true;

  void fields(auto& visit) { visit(source, target, read_only); }
};

struct Layer {
  std::string digest;
  Bytes size = 0;

  void fields(auto& visit) { visit(digest, size); }
};

/// Each key names an entry of the user's cache, and is empty if there is no such part.
struct Layers {
  std::string key{};
  std::vector<Layer> layers{};

  void fields(auto& visit) { visit(key, layers); }
};

struct Build {
  std::string key{};
  std::vector<std::string> arguments{};
  std::vector<std::string> environment{};
  bool is_in_base = false;
  /// What it sees of the node besides the system's own, unless it is in the base.
  std::vector<std::string> folders{};
  std::string bubblewrap{};  ///< Empty for a module, which has no script and needs no sandbox.

  void fields(auto& visit) { visit(key, arguments, environment, is_in_base, folders, bubblewrap); }
};

/// Follows a ProcessConfig, and comes with a socket for `LayerRequest`s. The program begins again
/// inside, at the next order.
struct Enter {
  std::string sandbox{};
  std::string program{};  ///< The sandbox's.
  std::vector<Mount> mounts{};
  std::string container{};
  std::vector<std::string> environment{};  ///< The image's.
  bool has_gpus = false;

  std::string cache{};
  Bytes most_unpacked = 0;
  std::string kit{};  ///< The key of the worker's program, with its libraries.
  Layers base{};
  Layers own{};
  std::string variant{};  ///< Set if the image has the library ready.
  Build build{};
  std::string directory{};  ///< The caller's.

  [[nodiscard]] bool has_image() const { return !base.key.empty() || !own.key.empty(); }
  void fields(auto& visit) {
    visit(sandbox, program, mounts, container, environment, has_gpus, cache, most_unpacked, kit,
          base, own, variant, build, directory);
  }
};

inline constexpr Bytes kLayerPiece = 4 * kMiB;

/// The answer is the piece's size as a uint64, with a file that starts with the piece.
struct WantPiece {
  std::string digest;
  Bytes offset = 0;

  void fields(auto& visit) { visit(digest, offset); }
};

/// The image is being unpacked or built, by this worker or another.
struct StillBusy {
  void fields(auto& /*visit*/) {}
};

using LayerRequest = std::variant<WantPiece, StillBusy>;

}  // namespace fallow::wire
