#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fallow {

/// Bytes from the kernel's generator, fit for keys.
std::string random_bytes(std::size_t count);
std::string random_hex(std::size_t byte_count);
std::uint64_t random_number();

/// Compares in a time that does not depend on where the two differ.
bool same_secret(std::string_view one, std::string_view other);

}  // namespace fallow
