#include "common/base/fail.hpp"

#include <cstdio>
#include <system_error>

namespace fallow {

std::string errno_text(int number) { return std::generic_category().message(number); }

void notice(const std::string& message) {
  const std::string line = "fallow: " + message + "\n";
  (void)std::fputs(line.c_str(), stderr);
}

void fail_errno(std::string_view action, int number) {
  const char* remedy = number == EMFILE ? ". Raise the limit on open files with `ulimit -n`" : "";
  fail(ErrorCode::system, "cannot {}: {}{}", action, errno_text(number), remedy);
}

Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  return {ErrorCode::system, exception.what()};
}

int exit_status(const Error& error) {
  const ErrorCode code = error.code();
  return code == ErrorCode::invalid_argument || code == ErrorCode::bad_config ? 2 : 1;
}

}  // namespace fallow
