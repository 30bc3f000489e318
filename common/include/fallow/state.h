/* Durable state, for a function in C. Header only: it links to nothing.
 *
 * `state` names a set of keys. Each operation gives 0, or a status for the function to return. Use
 * them from the function's own thread. What they point at lasts until the next one.
 */
#ifndef FALLOW_STATE_H
#define FALLOW_STATE_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <fallow/function.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For a timeout, which is in seconds. */
#define FALLOW_FOREVER (-1.0)

enum {
  FALLOW_DETAIL_STATE_GET = 1,
  FALLOW_DETAIL_STATE_KEYS,
  FALLOW_DETAIL_STATE_WATCH,
  FALLOW_DETAIL_STATE_LOCK,
  FALLOW_DETAIL_STATE_UNLOCK,
  FALLOW_DETAIL_STATE_PUT,
  FALLOW_DETAIL_STATE_DELETE,
  FALLOW_DETAIL_STATE_COMPARE_AND_SET,
  FALLOW_DETAIL_STATE_ADD
};

/* One operation, and its outcome. Not for programs. A null value stands for none. */
struct fallow_state_order {
  int what;
  int type; /* Of a value, for Python. */
  const char* state;
  const char* key;
  const void* value;
  size_t size;
  const void* expected;
  size_t expected_size;
  int64_t number;
  double timeout;
  int is_true;
  int error; /* A fallow::ErrorCode. The value is then its message. */
};

static __inline__ fallow_state_order fallow_detail_state_order(int what, const char* state,
                                                               const char* key) {
  FALLOW_DETAIL_ZERO(fallow_state_order, order);
  order.what = what;
  order.state = state;
  order.key = key;
  return order;
}

static __inline__ int fallow_detail_use_state(fallow_call* call, fallow_state_order* order) {
  if (call->services->size > offsetof(fallow_services, state) && call->services->state != NULL)
    return call->services->state(call, order);
  fallow_fail(call, "state needs native code, and a node of a release that has it");
  return FALLOW_NODE_TOO_OLD;
}

/* Sets *value to NULL if the key has none. A zero byte follows a value. */
static __inline__ int fallow_state_get(fallow_call* call, const char* state, const char* key,
                                       const void** value, size_t* size) {
  fallow_state_order order = fallow_detail_state_order(FALLOW_DETAIL_STATE_GET, state, key);
  const int status = fallow_detail_use_state(call, &order);
  *value = status == 0 ? order.value : NULL;
  *size = status == 0 ? order.size : 0;
  return status;
}

static __inline__ int fallow_state_put(fallow_call* call, const char* state, const char* key,
                                       const void* value, size_t size) {
  fallow_state_order order = fallow_detail_state_order(FALLOW_DETAIL_STATE_PUT, state, key);
  order.value = size > 0 ? value : "";
  order.size = size;
  return fallow_detail_use_state(call, &order);
}

static __inline__ int fallow_state_delete(fallow_call* call, const char* state, const char* key) {
  fallow_state_order order = fallow_detail_state_order(FALLOW_DETAIL_STATE_DELETE, state, key);
  return fallow_detail_use_state(call, &order);
}

/* A NULL `expected` expects no value, and a NULL `value` deletes the key. */
static __inline__ int fallow_state_compare_and_set(fallow_call* call, const char* state,
                                                   const char* key, const void* expected,
                                                   size_t expected_size, const void* value,
                                                   size_t size, int* was_set) {
  fallow_state_order order =
      fallow_detail_state_order(FALLOW_DETAIL_STATE_COMPARE_AND_SET, state, key);
  int status;
  order.expected = expected;
  order.expected_size = expected_size;
  order.value = value;
  order.size = size;
  status = fallow_detail_use_state(call, &order);
  *was_set = order.is_true;
  return status;
}

/* The value is a whole number in decimal digits, or none for 0. `sum` may be NULL. */
static __inline__ int fallow_state_add(fallow_call* call, const char* state, const char* key,
                                       int64_t amount, int64_t* sum) {
  fallow_state_order order = fallow_detail_state_order(FALLOW_DETAIL_STATE_ADD, state, key);
  int status;
  order.number = amount;
  status = fallow_detail_use_state(call, &order);
  if (sum) *sum = order.number;
  return status;
}

/* Those that start with `prefix`, in order, each ended by a zero byte. */
static __inline__ int fallow_state_keys(fallow_call* call, const char* state, const char* prefix,
                                        const char** keys, size_t* size) {
  fallow_state_order order = fallow_detail_state_order(FALLOW_DETAIL_STATE_KEYS, state, prefix);
  const int status = fallow_detail_use_state(call, &order);
  *keys = (const char*)order.value;
  *size = status == 0 ? order.size : 0;
  return status;
}

/* Waits until the key's value is not *value, or for the timeout, and then gets it. */
static __inline__ int fallow_state_watch(fallow_call* call, const char* state, const char* key,
                                         const void** value, size_t* size, double timeout) {
  fallow_state_order order = fallow_detail_state_order(FALLOW_DETAIL_STATE_WATCH, state, key);
  int status;
  order.expected = *value;
  order.expected_size = *size;
  order.timeout = timeout;
  status = fallow_detail_use_state(call, &order);
  *value = status == 0 ? order.value : NULL;
  *size = status == 0 ? order.size : 0;
  return status;
}

/* Sets *fence to a number above that of every earlier holder, or to 0 at the timeout. The lock ends
 * with the call at the latest. */
static __inline__ int fallow_state_lock(fallow_call* call, const char* state, const char* key,
                                        double timeout, int64_t* fence) {
  fallow_state_order order = fallow_detail_state_order(FALLOW_DETAIL_STATE_LOCK, state, key);
  int status;
  order.timeout = timeout;
  status = fallow_detail_use_state(call, &order);
  *fence = order.number;
  return status;
}

static __inline__ int fallow_state_unlock(fallow_call* call, const char* state, const char* key,
                                          int64_t fence) {
  fallow_state_order order = fallow_detail_state_order(FALLOW_DETAIL_STATE_UNLOCK, state, key);
  order.number = fence;
  return fallow_detail_use_state(call, &order);
}

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */
#endif
