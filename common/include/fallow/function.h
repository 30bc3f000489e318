/* Write a Fallow function in C or C++. Header only: it links to nothing.
 *
 * This header is a binary promise. The structures carry their size and only grow at the end.
 */
#ifndef FALLOW_FUNCTION_H
#define FALLOW_FUNCTION_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a function returns: 0 is success, positive values are yours, negative ones are Fallow's. */
#define FALLOW_NO_ROOM (-1)

typedef struct fallow_call fallow_call;

typedef struct fallow_services {
  size_t size;
  void* (*reply)(fallow_call* call, size_t size);
  int (*fail)(fallow_call* call, const char* message);
  void* (*borrow)(fallow_call* call, const void* ticket); /* For <fallow/typed.hpp> alone. */
} fallow_services;

struct fallow_call {
  size_t size;
  const void* input; /* Read-only, 16-byte aligned, valid until the function returns. */
  size_t input_size;
  const fallow_services* services;
};

/* Returns room for a reply of `size` bytes, 16-byte aligned, or NULL if the caller has no room.
 * Like realloc it may move, and keeps the contents. The last size asked for is the reply's. */
static __inline__ void* fallow_reply(fallow_call* call, size_t size) {
  return call->services->reply(call, size);
}

/* Records why the call failed and returns 1: write `return fallow_fail(call, "why");`. */
static __inline__ int fallow_fail(fallow_call* call, const char* message) {
  return call->services->fail(call, message);
}

#ifdef __cplusplus
}
#define FALLOW_DETAIL_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define FALLOW_DETAIL_EXPORT __attribute__((visibility("default")))
#endif

#define FALLOW_DETAIL_ENTRY(symbol)                   \
  FALLOW_DETAIL_EXPORT int symbol(fallow_call* call); \
  FALLOW_DETAIL_EXPORT int symbol(fallow_call* call __attribute__((unused)))

/* Defines a function that clients call by `name`. Its body sees `fallow_call* call`. */
#define FALLOW_FUNCTION(name) FALLOW_DETAIL_ENTRY(fallow_function_##name)

/* Optional. Runs once in each worker, on the lease's `init` bytes. Its failure fails the lease. */
#define FALLOW_INIT FALLOW_DETAIL_ENTRY(fallow_init)

/* NOLINTEND(modernize-*, readability-identifier-naming) */
#endif
