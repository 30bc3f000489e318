#pragma once

#include <cstdint>
#include <exception>
#include <fallow/error.hpp>

namespace fallow::client {

/// A copy of `error` that can also be caught as the standard exception which the function threw.
/// `status` is a wire::ExceptionStatus. If it names no type, the copy is a plain Error.
std::exception_ptr with_standard_type(const Error& error, std::int32_t status);

/// Whether it is the std::bad_alloc for a length that no memory would be enough for.
bool is_bad_array_length(std::int32_t status);

}  // namespace fallow::client
