/* Linked into every module that fallow-mpicc makes. What a module does not use is left out. */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __wasm__
#include <fallow/detail/wasm.h>

__attribute__((import_module("mpi1"), import_name("MPI_Abort"))) int fallow_abort(int comm,
                                                                                  int status);

/* What a program prints just before is usually the reason. */
int MPI_Abort(int comm, int status) {
  fflush(NULL);
  return fallow_abort(comm, status);
}
#endif

/* A program's results often depend on its random numbers, so these are glibc's sequence and not
 * musl's: each is the sum of those 3 and 31 before it, less its lowest bit. */
enum { SHORT_LAG = 3, LONG_LAG = 31 };

static uint32_t history[LONG_LAG];
static unsigned oldest;
static int is_seeded;

static uint32_t next_sum(void) {
  history[oldest] += history[(oldest + LONG_LAG - SHORT_LAG) % LONG_LAG];
  const uint32_t sum = history[oldest];
  oldest = (oldest + 1) % LONG_LAG;
  return sum;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, cert-msc*): the C library's. */
__attribute__((weak)) void srandom(unsigned seed) {
  int64_t value = seed == 0 ? 1 : (int32_t)seed;
  for (int i = 0; i < LONG_LAG; ++i) {
    history[i] = (uint32_t)value;
    value = (value * 16807 % INT32_MAX + INT32_MAX) % INT32_MAX;
  }
  oldest = SHORT_LAG;
  is_seeded = 1;
  for (int i = 0; i < 10 * LONG_LAG; ++i) next_sum();
}

__attribute__((weak)) long random(void) {
  if (!is_seeded) srandom(1);
  return (long)(next_sum() >> 1);
}

/* glibc's too: 11, 10 and 10 bits from three steps of the C standard's example. */
__attribute__((weak)) int rand_r(unsigned* seed) {
  unsigned value = 0;
  for (int step = 0; step < 3; ++step) {
    *seed = *seed * 1103515245U + 12345U;
    value = value << 10 | (*seed >> 16 & (step == 0 ? 2047U : 1023U));
  }
  return (int)value;
}

static void merge_sort(char* items, char* spare, size_t count, size_t size,
                       int (*compare)(const void*, const void*)) {
  if (count < 2) return;
  char* const middle = items + count / 2 * size;
  char* const end = items + count * size;
  merge_sort(items, spare, count / 2, size, compare);
  merge_sort(middle, spare, count - count / 2, size, compare);
  char* out = spare;
  for (char *left = items, *right = middle; left < middle; out += size) {
    char** const next = right < end && compare(left, right) > 0 ? &right : &left;
    memcpy(out, *next, size);
    *next += size;
  }
  memcpy(items, spare, (size_t)(out - spare));
}

/* Equal items keep their order, as with glibc. Without the memory for that, it is a trap. */
__attribute__((weak)) void qsort(void* items, size_t count, size_t size,
                                 int (*compare)(const void*, const void*)) {
  if (count < 2 || size == 0) return;
  char* const spare = malloc(count * size);
  if (spare == NULL) abort();
  merge_sort(items, spare, count, size, compare);
  free(spare);
}

__attribute__((weak)) int gethostname(char* name, size_t size) {
  const char* known = getenv("HOSTNAME");
  return (size_t)snprintf(name, size, "%s", known ? known : "localhost") < size ? 0 : -1;
}

__attribute__((weak)) int getpagesize(void) { return (int)sysconf(_SC_PAGESIZE); }

/* As on any system that has no shell. */
__attribute__((weak)) int system(const char* command) {
  errno = ENOSYS;
  return command == NULL ? 0 : -1;
}

__attribute__((weak)) FILE* popen(const char* command, const char* mode) {
  (void)command, (void)mode;
  errno = ENOSYS;
  return NULL;
}

__attribute__((weak)) int pclose(FILE* stream) {
  (void)stream;
  errno = ECHILD;
  return -1;
}

__attribute__((weak)) void srand(unsigned seed) { srandom(seed); }

__attribute__((weak)) int rand(void) { return (int)random(); }
/* NOLINTEND(readability-inconsistent-declaration-parameter-name, cert-msc*) */
