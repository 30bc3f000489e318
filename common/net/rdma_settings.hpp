#pragma once

namespace fallow {

/// What a site's RoCE network wants of each connection. -1 leaves the kernel's choice.
struct RdmaSettings {
  int traffic_class = -1;
  int ack_timeout = -1;  ///< The power of two that multiplies 4.096 us.

  void fields(auto& visit) { visit(traffic_class, ack_timeout); }
};

}  // namespace fallow
