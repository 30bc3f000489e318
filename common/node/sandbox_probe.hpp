#pragma once

#include <string>

namespace fallow::node {

/// Why this sandbox's program does not run here; empty if it does. Only trying tells, since
/// AppArmor and the like may forbid what the kernel's settings allow. With `for_others`, root tries
/// as nobody.
std::string why_unusable(const std::string& sandbox, const std::string& program, bool for_others);

}  // namespace fallow::node
