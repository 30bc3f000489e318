/* Lets heat spread over a square plate for 200 steps: a five-point stencil. */
#include "kernel.h"

static void step(float* restrict next, const float* restrict now, size_t n) {
  for (size_t row = n; row + n < n * n; row += n) {
    for (size_t i = row + 1; i + 1 < row + n; ++i)
      next[i] = 0.2F * (now[i] + now[i - 1] + now[i + 1] + now[i - n] + now[i + n]);
  }
}

FALLOW_FUNCTION(heat) {
  const size_t n = size_in(call);
  if (n == 0) return fallow_fail(call, KERNEL_USAGE);
  float* plate = made_up(2 * n * n);
  if (!plate) return fallow_fail(call, "out of memory");
  for (int i = 0; i < 100; ++i) {
    step(plate + n * n, plate, n);
    step(plate, plate + n * n, n);
  }
  const int status = reply_with_sum(call, plate, n * n);
  free(plate);
  return status;
}
