#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): it is C's too.

/// What the function `examine` says of the worker that runs it.
struct doctor_report {
  int64_t unix_ms;
  uint64_t locked_memory;  ///< UINT64_MAX is no limit.
  uint64_t free_space;     ///< In its TMPDIR.
};
