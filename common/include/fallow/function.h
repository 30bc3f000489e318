/* Write a Fallow function in C or C++. Header only: it links to nothing.
 *
 * This header is a binary promise. The structures carry their size and only grow at the end.
 */
#ifndef FALLOW_FUNCTION_H
#define FALLOW_FUNCTION_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a function returns: 0 is success, positive values are yours, negative ones are Fallow's. */
#define FALLOW_NO_ROOM (-1)
/* What the operations on groups and on attached memory give. Return it, and the caller gets why. */
#define FALLOW_BAD_ARGUMENT (-2)
#define FALLOW_GROUP_FAILED (-3)
#define FALLOW_MEMORY_GONE (-4)
#define FALLOW_NODE_TOO_OLD (-5)

typedef struct fallow_call fallow_call;
typedef struct fallow_state_order fallow_state_order;

/* Sets right[i] to left[i] combined with right[i]. `left` comes from the lower ranks. */
typedef void (*fallow_combine)(const void* left, void* right, size_t count, void* context);

/* FALLOW_SUM or its like, or what fallow_user_op gives. */
typedef struct fallow_op {
  int code;
  fallow_combine combine;
  void* context;
} fallow_op;

/* One operation, as the functions below hand it to the worker. Not for programs. */
typedef struct fallow_order {
  int what;
  int peer;
  int tag;
  int type;
  const void* in;
  void* out;
  size_t count;
  uint64_t number;
  fallow_op op;
} fallow_order;

typedef struct fallow_services {
  size_t size;
  void* (*reply)(fallow_call* call, size_t size);
  int (*fail)(fallow_call* call, const char* message);
  void* (*borrow)(fallow_call* call, const void* remote_span); /* For <fallow/typed.hpp> alone. */
  int (*perform)(fallow_call* call, fallow_order* order);
  int (*state)(fallow_call* call, fallow_state_order* order); /* For <fallow/state.h> alone. */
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

enum {
  FALLOW_DETAIL_PLACE = 1,
  FALLOW_DETAIL_WHY,
  FALLOW_DETAIL_QUIT,
  FALLOW_DETAIL_SEND,
  FALLOW_DETAIL_RECV,
  FALLOW_DETAIL_ISEND,
  FALLOW_DETAIL_IRECV,
  FALLOW_DETAIL_WAIT,
  FALLOW_DETAIL_TEST,
  FALLOW_DETAIL_BARRIER,
  FALLOW_DETAIL_BROADCAST,
  FALLOW_DETAIL_SCATTER,
  FALLOW_DETAIL_GATHER,
  FALLOW_DETAIL_ALLGATHER,
  FALLOW_DETAIL_ALLTOALL,
  FALLOW_DETAIL_REDUCE,
  FALLOW_DETAIL_ALLREDUCE,
  FALLOW_DETAIL_SCAN,
  FALLOW_DETAIL_ATTACHED,
  FALLOW_DETAIL_READ,
  FALLOW_DETAIL_WRITE,
  FALLOW_DETAIL_SHOULD_CHECKPOINT,
  FALLOW_DETAIL_CHECKPOINT,
  FALLOW_DETAIL_FIND_CHECKPOINT,
  FALLOW_DETAIL_RESTORE
};

/* A checkpoint's `type` and `peer`. */
enum { FALLOW_DETAIL_IN_PIECES = 1, FALLOW_DETAIL_OF_ACTOR = 1 };

#ifdef __cplusplus
#define FALLOW_DETAIL_ZERO(type, name) type name = type()
#else
#define FALLOW_DETAIL_ZERO(type, name) type name = {0}
#endif

static __inline__ fallow_order fallow_detail_order(int what, const void* in, void* out,
                                                   size_t count, int peer, int tag) {
  FALLOW_DETAIL_ZERO(fallow_order, order);
  order.what = what;
  order.in = in;
  order.out = out;
  order.count = count;
  order.peer = peer;
  order.tag = tag;
  return order;
}

static __inline__ int fallow_detail_perform(fallow_call* call, fallow_order* order) {
  if (call->services->size > offsetof(fallow_services, perform))
    return call->services->perform(call, order);
  fallow_fail(call, "the node's Fallow is too old for groups and attached memory. Upgrade it");
  return FALLOW_NODE_TOO_OLD;
}

static __inline__ int fallow_detail_move(fallow_call* call, int what, const void* in, void* out,
                                         size_t size, int peer, int tag) {
  fallow_order order = fallow_detail_order(what, in, out, size, peer, tag);
  return fallow_detail_perform(call, &order);
}

static __inline__ fallow_order fallow_detail_ask(fallow_call* call, int what) {
  FALLOW_DETAIL_ZERO(fallow_order, order);
  order.what = what;
  fallow_detail_perform(call, &order);
  return order;
}

/* Groups. Outside a group call, a function is rank 0 of a group of one. */

static __inline__ int fallow_rank(fallow_call* call) {
  return fallow_detail_ask(call, FALLOW_DETAIL_PLACE).peer;
}

static __inline__ int fallow_group_size(fallow_call* call) {
  const int size = fallow_detail_ask(call, FALLOW_DETAIL_PLACE).tag;
  return size > 0 ? size : 1;
}

/* For a receive: any rank, or any tag. */
#define FALLOW_ANY (-100)
/* In place of a rank, as at a domain's edge: the send or receive is over at once. */
#define FALLOW_NOBODY (-101)

/* What a receive got. */
typedef struct fallow_status {
  int source;
  int tag;
  size_t size;
} fallow_status;

/* A send or a receive that has begun. 0 is none. */
typedef uint64_t fallow_request;

static __inline__ int fallow_detail_finish(fallow_call* call, fallow_order* order,
                                           fallow_status* status) {
  const int result = fallow_detail_perform(call, order);
  if (status && result == 0 && order->number == 0) {
    status->source = order->peer;
    status->tag = order->tag;
    status->size = order->count;
  }
  return result;
}

/* Returns once `data` may be changed, which for a large message is once it has been received. */
static __inline__ int fallow_send(fallow_call* call, const void* data, size_t size, int to,
                                  int tag) {
  return fallow_detail_move(call, FALLOW_DETAIL_SEND, data, NULL, size, to, tag);
}

/* Takes a message of up to `size` bytes. `status` may be NULL, here and below. */
static __inline__ int fallow_recv(fallow_call* call, void* data, size_t size, int from, int tag,
                                  fallow_status* status) {
  fallow_order order = fallow_detail_order(FALLOW_DETAIL_RECV, NULL, data, size, from, tag);
  return fallow_detail_finish(call, &order, status);
}

/* These two return at once. Leave `data` alone until the request has ended. */
static __inline__ int fallow_isend(fallow_call* call, const void* data, size_t size, int to,
                                   int tag, fallow_request* request) {
  fallow_order order = fallow_detail_order(FALLOW_DETAIL_ISEND, data, NULL, size, to, tag);
  const int result = fallow_detail_perform(call, &order);
  *request = order.number;
  return result;
}

static __inline__ int fallow_irecv(fallow_call* call, void* data, size_t size, int from, int tag,
                                   fallow_request* request) {
  fallow_order order = fallow_detail_order(FALLOW_DETAIL_IRECV, NULL, data, size, from, tag);
  const int result = fallow_detail_perform(call, &order);
  *request = order.number;
  return result;
}

static __inline__ int fallow_detail_await(fallow_call* call, int what, fallow_request* request,
                                          fallow_status* status) {
  fallow_order order = fallow_detail_order(what, NULL, NULL, 0, 0, 0);
  int result;
  order.number = *request;
  result = fallow_detail_finish(call, &order, status);
  *request = result == 0 ? order.number : 0;
  return result;
}

/* Each sets *request to 0 once it has ended. fallow_test does not wait for that. */
static __inline__ int fallow_wait(fallow_call* call, fallow_request* request,
                                  fallow_status* status) {
  return fallow_detail_await(call, FALLOW_DETAIL_WAIT, request, status);
}

static __inline__ int fallow_test(fallow_call* call, fallow_request* request,
                                  fallow_status* status) {
  return fallow_detail_await(call, FALLOW_DETAIL_TEST, request, status);
}

static __inline__ int fallow_wait_all(fallow_call* call, fallow_request* requests, size_t count) {
  int result = 0;
  size_t i;
  for (i = 0; i < count && result == 0; ++i) result = fallow_wait(call, &requests[i], NULL);
  return result;
}

/* Sends `in` and receives into `out` at once, so a ring of these cannot block itself. */
static __inline__ int fallow_exchange(fallow_call* call, const void* in, size_t in_size, int to,
                                      void* out, size_t out_size, int from, int tag) {
  fallow_request request;
  void* copy = NULL;
  int result;
  /* The message may arrive before ours has left. */
  if (in_size > 0 && (size_t)in < (size_t)out + out_size && (size_t)out < (size_t)in + in_size)
    copy = __builtin_malloc(in_size);
  if (copy != NULL) in = __builtin_memcpy(copy, in, in_size);
  result = fallow_irecv(call, out, out_size, from, tag, &request);
  if (result == 0) result = fallow_send(call, in, in_size, to, tag);
  __builtin_free(copy);
  return result == 0 ? fallow_wait(call, &request, NULL) : result;
}

/* Collectives. Every rank makes the same ones, in the same order. `size` is one rank's bytes. */

static __inline__ int fallow_barrier(fallow_call* call) {
  return fallow_detail_move(call, FALLOW_DETAIL_BARRIER, NULL, NULL, 0, 0, 0);
}

static __inline__ int fallow_broadcast(fallow_call* call, void* data, size_t size, int root) {
  return fallow_detail_move(call, FALLOW_DETAIL_BROADCAST, data, data, size, root, 0);
}

static __inline__ int fallow_scatter(fallow_call* call, const void* in, void* out, size_t size,
                                     int root) {
  return fallow_detail_move(call, FALLOW_DETAIL_SCATTER, in, out, size, root, 0);
}

static __inline__ int fallow_gather(fallow_call* call, const void* in, void* out, size_t size,
                                    int root) {
  return fallow_detail_move(call, FALLOW_DETAIL_GATHER, in, out, size, root, 0);
}

static __inline__ int fallow_allgather(fallow_call* call, const void* in, void* out, size_t size) {
  return fallow_detail_move(call, FALLOW_DETAIL_ALLGATHER, in, out, size, 0, 0);
}

static __inline__ int fallow_alltoall(fallow_call* call, const void* in, void* out, size_t size) {
  return fallow_detail_move(call, FALLOW_DETAIL_ALLTOALL, in, out, size, 0, 0);
}

/* What a reduction's `count` counts. */
#define FALLOW_INT8 1
#define FALLOW_UINT8 2
#define FALLOW_INT16 3
#define FALLOW_UINT16 4
#define FALLOW_INT32 5
#define FALLOW_UINT32 6
#define FALLOW_INT64 7
#define FALLOW_UINT64 8
#define FALLOW_FLOAT 9
#define FALLOW_DOUBLE 10
#define FALLOW_INT FALLOW_INT32
/* Values of `size` bytes, for an operator of yours. */
#ifdef __cplusplus
#define FALLOW_RECORD(size) (256 + static_cast<int>(size))
#else
#define FALLOW_RECORD(size) (256 + (int)(size))
#endif

static __inline__ fallow_op fallow_detail_op(int code) {
  FALLOW_DETAIL_ZERO(fallow_op, op);
  op.code = code;
  return op;
}

#define FALLOW_SUM fallow_detail_op(1)
#define FALLOW_PRODUCT fallow_detail_op(2)
#define FALLOW_MIN fallow_detail_op(3)
#define FALLOW_MAX fallow_detail_op(4)
/* Bit by bit, on integers. */
#define FALLOW_AND fallow_detail_op(5)
#define FALLOW_OR fallow_detail_op(6)
#define FALLOW_XOR fallow_detail_op(7)

/* `combine` must be associative, and need not be commutative. */
static __inline__ fallow_op fallow_user_op(fallow_combine combine, void* context) {
  FALLOW_DETAIL_ZERO(fallow_op, op);
  op.combine = combine;
  op.context = context;
  return op;
}

static __inline__ int fallow_detail_reduce(fallow_call* call, int what, const void* in, void* out,
                                           size_t count, int type, fallow_op op, int root) {
  fallow_order order = fallow_detail_order(what, in, out, count, root, 0);
  order.type = type;
  order.op = op;
  return fallow_detail_perform(call, &order);
}

/* In these three, `in` may be `out`. */
static __inline__ int fallow_reduce(fallow_call* call, const void* in, void* out, size_t count,
                                    int type, fallow_op op, int root) {
  return fallow_detail_reduce(call, FALLOW_DETAIL_REDUCE, in, out, count, type, op, root);
}

static __inline__ int fallow_allreduce(fallow_call* call, const void* in, void* out, size_t count,
                                       int type, fallow_op op) {
  return fallow_detail_reduce(call, FALLOW_DETAIL_ALLREDUCE, in, out, count, type, op, 0);
}

/* Each rank gets the result over the ranks up to its own. */
static __inline__ int fallow_scan(fallow_call* call, const void* in, void* out, size_t count,
                                  int type, fallow_op op) {
  return fallow_detail_reduce(call, FALLOW_DETAIL_SCAN, in, out, count, type, op, 0);
}

/* The leased memory that the client has attached to this lease. */

/* 0 if there is none. */
static __inline__ uint64_t fallow_attached_size(fallow_call* call) {
  return fallow_detail_ask(call, FALLOW_DETAIL_ATTACHED).number;
}

static __inline__ int fallow_read(fallow_call* call, uint64_t offset, void* into, size_t size) {
  fallow_order order = fallow_detail_order(FALLOW_DETAIL_READ, NULL, into, size, 0, 0);
  order.number = offset;
  return fallow_detail_perform(call, &order);
}

/* Returns once the bytes are there, for any later read to see. */
static __inline__ int fallow_write(fallow_call* call, uint64_t offset, const void* from,
                                   size_t size) {
  fallow_order order = fallow_detail_order(FALLOW_DETAIL_WRITE, from, NULL, size, 0, 0);
  order.number = offset;
  return fallow_detail_perform(call, &order);
}

/* Checkpoints, from which a repeatable call goes on after it has lost its worker. Use them from one
 * thread at a time. In a group call, every rank makes the same ones. */

/* Whether a checkpoint is due, or the worker is about to end. It takes nanoseconds. */
static __inline__ int fallow_should_checkpoint(fallow_call* call) {
  return fallow_detail_ask(call, FALLOW_DETAIL_SHOULD_CHECKPOINT).peer;
}

/* Returns once the caller has the bytes, with the reply so far. A size of 0 removes the last one.
 */
static __inline__ int fallow_checkpoint(fallow_call* call, const void* data, size_t size) {
  return fallow_detail_move(call, FALLOW_DETAIL_CHECKPOINT, data, NULL, size, 0, 0);
}

/* What an earlier try of this call has saved last, or NULL and a size of 0. The bytes are 16-byte
 * aligned, and last until the function returns or calls this again. It also brings back the reply.
 */
static __inline__ const void* fallow_restore(fallow_call* call, size_t* size) {
  fallow_order order = fallow_detail_ask(call, FALLOW_DETAIL_FIND_CHECKPOINT);
  order.what = FALLOW_DETAIL_RESTORE;
  if (order.count > 0 && fallow_detail_perform(call, &order) != 0) order.count = 0;
  if (size) *size = order.count;
  return order.count > 0 ? order.out : NULL;
}

#ifdef __cplusplus
}
#define FALLOW_DETAIL_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define FALLOW_DETAIL_EXPORT __attribute__((visibility("default")))
#endif

#ifdef __wasm__
#include <fallow/detail/wasm_entry.h>
#else
#define FALLOW_DETAIL_ENTRY(symbol)                   \
  FALLOW_DETAIL_EXPORT int symbol(fallow_call* call); \
  FALLOW_DETAIL_EXPORT int symbol(fallow_call* call __attribute__((unused)))
#endif

/* Defines a function that clients call by `name`. Its body sees `fallow_call* call`. */
#define FALLOW_FUNCTION(name) FALLOW_DETAIL_ENTRY(fallow_function_##name)

/* Optional. Runs once in each worker, on the lease's `init` bytes. Its failure fails the lease. */
#define FALLOW_INIT FALLOW_DETAIL_ENTRY(fallow_init)

/* NOLINTEND(modernize-*, readability-identifier-naming) */
#endif
