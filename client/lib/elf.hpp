#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fallow::client {

/// The functions that a shared library exports, read without loading it: the caller's machine may
/// lack what it needs. Throws `bad_code` unless it is a whole 64-bit shared library.
std::vector<std::string> exported_functions(std::string_view library);

}  // namespace fallow::client
