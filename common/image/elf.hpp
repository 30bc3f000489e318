#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fallow::image {

/// The functions that a shared library exports, read without loading it: the caller's machine may
/// lack what it needs. Throws `bad_code` unless it is a whole 64-bit shared library.
std::vector<std::string> exported_functions(std::string_view library);

/// The symbol of the function that starts there, in a library or a program. Empty if it has none.
std::string function_at(std::string_view file, std::uint64_t address);

// Each of these throws unless `library` is a shared library.

/// As uname has it.
std::string architecture_of(std::string_view library);
bool is_for_this_machine(std::string_view library);
/// Empty if there is none of that name.
std::string_view section_of(std::string_view library, std::string_view name);
/// Their sonames.
std::vector<std::string> needed_libraries(std::string_view library);
/// Such as "GLIBC_2.34".
std::vector<std::string> defined_versions(std::string_view library);

}  // namespace fallow::image
