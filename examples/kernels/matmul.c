/* Multiplies two square matrices, four rows of the right one at a time. */
#include "kernel.h"

static void add_rows(float* restrict sum, const float* restrict right, const float* factors,
                     size_t n) {
  for (size_t j = 0; j < n; ++j) {
    sum[j] += factors[0] * right[j] + factors[1] * right[n + j] + factors[2] * right[2 * n + j] +
              factors[3] * right[3 * n + j];
  }
}

FALLOW_FUNCTION(matmul) {
  const size_t n = (size_in(call) + 3) / 4 * 4;
  if (n == 0) return fallow_fail(call, KERNEL_USAGE);
  float* left = made_up(3 * n * n);
  if (!left) return fallow_fail(call, "out of memory");
  const float* right = left + n * n;
  float* product = left + 2 * n * n;
  for (size_t i = 0; i < n * n; ++i) product[i] = 0;
  for (size_t k = 0; k < n; k += 4) {
    for (size_t i = 0; i < n; ++i) add_rows(product + i * n, right + k * n, left + i * n + k, n);
  }
  const int status = reply_with_sum(call, product, n * n);
  free(left);
  return status;
}
