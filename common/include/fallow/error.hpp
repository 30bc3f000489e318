#pragma once

#include <stdexcept>
#include <string>

namespace fallow {

/// Why something failed. The values never change; later releases add to the end.
enum class ErrorCode : int {
  invalid_argument = 1,   ///< An option or argument makes no sense.
  bad_config = 2,         ///< A config or key file is missing, wrong or unsafe.
  unreachable = 3,        ///< A daemon did not answer.
  unauthenticated = 4,    ///< The credentials were refused.
  version_mismatch = 5,   ///< The peers speak different protocols.
  never_fits = 6,         ///< The cluster could not grant the lease even if it were idle.
  no_capacity = 7,        ///< The cores did not come free in time.
  bad_code = 8,           ///< The code is missing or cannot be loaded.
  init_failed = 9,        ///< FALLOW_INIT failed.
  unknown_function = 10,  ///< The code has no function of that name.
  function_failed = 11,   ///< The function returned an error.
  function_threw = 12,    ///< The function let an exception out.
  reply_too_large = 13,   ///< The reply does not fit the caller's buffer.
  worker_crashed = 14,    ///< The worker died during the call.
  node_lost = 15,         ///< The node, or the path to it, went away during the call.
  cancelled = 16,         ///< The caller cancelled the call.
  timed_out = 17,         ///< A time limit on a call or on a worker's start passed.
  lease_ended = 18,       ///< The lease was released or reached its time limit.
  no_transport = 19,      ///< Client and worker have no transport in common.
  limit_exceeded = 20,    ///< The request is past a stated limit.
  protocol = 21,          ///< A peer sent something that the protocol forbids.
  system = 22,            ///< The operating system refused something.
  out_of_memory = 23,     ///< The worker ran out of the memory that the lease gave it.
  forbidden = 24,         ///< The site's rules do not allow this user that.
  reclaimed = 25,  ///< The site took back memory, or the cores of a call that is not repeatable.
  group_mismatch = 26,  ///< The ranks of a group made operations that do not fit together.
  trapped = 27,         ///< A Wasm function did what a module may not, or exited.
};

/// Every failure that Fallow reports.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  enum class Retry : unsigned char {
    unknown,
    later,  ///< A daemon had too many requests. The same one may well succeed in a moment.
  };

  Error(ErrorCode code, const std::string& message, Retry retry = Retry::unknown)
      : std::runtime_error(message), code_(code), retry_(retry) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  [[nodiscard]] Retry retry() const noexcept { return retry_; }

 private:
  ErrorCode code_;
  Retry retry_;  // It lies in what was padding, so functions that are built already still throw it.
};

}  // namespace fallow
