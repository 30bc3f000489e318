/* The gravitational potential at each of n bodies, by direct summation. */
#include <math.h>

#include "kernel.h"

static void add_body(float* restrict potential, const float* restrict bodies, size_t source,
                     size_t n) {
  const float* x = bodies;
  const float* y = x + n;
  const float* z = y + n;
  const float mass = z[n + source];
  for (size_t i = 0; i < n; ++i) {
    const float dx = x[i] - x[source];
    const float dy = y[i] - y[source];
    const float dz = z[i] - z[source];
    potential[i] -= mass / sqrtf(dx * dx + dy * dy + dz * dz + 1e-3F);
  }
}

FALLOW_FUNCTION(nbody) {
  const size_t n = size_in(call);
  if (n == 0) return fallow_fail(call, KERNEL_USAGE);
  float* bodies = made_up(5 * n);
  if (!bodies) return fallow_fail(call, "out of memory");
  float* potential = bodies + 4 * n;
  for (size_t i = 0; i < n; ++i) potential[i] = 0;
  for (size_t source = 0; source < n; ++source) add_body(potential, bodies, source, n);
  const int status = reply_with_sum(call, potential, n);
  free(bodies);
  return status;
}
