#pragma once

#include <string>
#include <vector>

namespace fallow::mpicc {

/// Acts as a native compiler would on `arguments`, but with clang, for Wasm. `-shared` makes a
/// module of functions. Returns an exit status.
int compile(const std::vector<std::string>& arguments, bool is_cxx);

/// What this machine lacks for that, and how to get it. Empty if nothing.
std::string what_is_lacking(bool is_cxx);

}  // namespace fallow::mpicc
