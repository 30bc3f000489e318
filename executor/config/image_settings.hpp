#pragma once

#include "common/base/config.hpp"
#include "common/node/features.hpp"

namespace fallow::executor {

/// The tables [images] and [sandbox] of config/executor.toml, with what the node has.
struct ImageSettings {
  node::NodeCapabilities capabilities;
  /// The sandbox of a lease that names none. That for images is empty if there is none.
  std::string for_libraries{};
  std::string for_images{};
  std::string cache{};
  Bytes cache_size = 20 * kGiB;
  Bytes max_size = 10 * kGiB;
  std::string boot{};
  /// It changes when the worker's program or the node's libraries do.
  std::string system_stamp{};
  /// Why each sandbox that is installed and does not work is not offered.
  std::map<std::string, std::string> unusable{};

  static ImageSettings read(Config& config, bool is_site);
};

}  // namespace fallow::executor
