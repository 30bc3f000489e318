#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <fallow/error.hpp>
#include <string>
#include <utility>

namespace fallow {

std::string errno_text(int number = errno);

/// Writes "fallow: MESSAGE" to standard error: the library's only output.
void notice(const std::string& message);

template <class... Args>
Error make_error(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, fmt::format_string<Args...> format,
                                                 Args&&... args) {
  throw make_error(code, format, std::forward<Args>(args)...);
}

/// Throws "cannot ACTION: <errno's text>".
[[noreturn]] void fail_errno(std::string_view action, int number = errno);

/// Passes a system call's result through, or throws if it is negative.
template <class Result>
Result check_system(Result result, std::string_view action) {
  if (result < 0) fail_errno(action);
  return result;
}

/// Any exception as an Error, for the places that report failures instead of throwing them.
Error as_error(const std::exception& exception);

/// A program's exit status for an error: 2 for wrong usage or config, otherwise 1.
int exit_status(const Error& error);

}  // namespace fallow
