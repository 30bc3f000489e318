#pragma once

#include "common/base/config.hpp"

namespace fallow::http {

/// The table [web] of a daemon's config.
struct Settings {
  std::string listen;  ///< Empty serves nothing.
  // Whether they need no token.
  bool has_open_metrics = false;
  bool has_open_page = false;

  static Settings read(Config& config, std::uint16_t usual_port, bool has_page);
};

}  // namespace fallow::http
