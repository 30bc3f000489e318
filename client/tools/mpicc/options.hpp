#pragma once

#include <string>
#include <vector>

namespace fallow::mpicc {

/// A compiler's arguments, less what makefiles say of the machine, its threads and its dynamic
/// loader.
std::vector<std::string> without_native_options(const std::vector<std::string>& arguments);

}  // namespace fallow::mpicc
