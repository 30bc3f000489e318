/* Lease cores and call functions on them, from C. Link with -lfallow.
 *
 * A function that returns int gives 0, or one of the errors below; fallow_last_error() then says
 * what went wrong. Any number of threads may use a lease and its functions.
 */
#ifndef FALLOW_CLIENT_H
#define FALLOW_CLIENT_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* As fallow::ErrorCode has them. */
enum {
  FALLOW_ERROR_INVALID_ARGUMENT = 1,
  FALLOW_ERROR_BAD_CONFIG = 2,
  FALLOW_ERROR_UNREACHABLE = 3,
  FALLOW_ERROR_UNAUTHENTICATED = 4,
  FALLOW_ERROR_VERSION_MISMATCH = 5,
  FALLOW_ERROR_NEVER_FITS = 6,
  FALLOW_ERROR_NO_CAPACITY = 7,
  FALLOW_ERROR_BAD_CODE = 8,
  FALLOW_ERROR_INIT_FAILED = 9,
  FALLOW_ERROR_UNKNOWN_FUNCTION = 10,
  FALLOW_ERROR_FUNCTION_FAILED = 11,
  FALLOW_ERROR_FUNCTION_THREW = 12,
  FALLOW_ERROR_REPLY_TOO_LARGE = 13,
  FALLOW_ERROR_WORKER_CRASHED = 14,
  FALLOW_ERROR_NODE_LOST = 15,
  FALLOW_ERROR_CANCELLED = 16,
  FALLOW_ERROR_TIMED_OUT = 17,
  FALLOW_ERROR_LEASE_ENDED = 18,
  FALLOW_ERROR_NO_TRANSPORT = 19,
  FALLOW_ERROR_LIMIT_EXCEEDED = 20,
  FALLOW_ERROR_PROTOCOL = 21,
  FALLOW_ERROR_SYSTEM = 22,
  FALLOW_ERROR_OUT_OF_MEMORY = 23,
  FALLOW_ERROR_FORBIDDEN = 24,
  FALLOW_ERROR_RECLAIMED = 25,
  FALLOW_ERROR_GROUP_MISMATCH = 26,
  FALLOW_ERROR_TRAPPED = 27
};

typedef struct fallow_lease fallow_lease;
typedef struct fallow_function fallow_function;
typedef struct fallow_pending fallow_pending;
typedef struct fallow_memory fallow_memory;

/* For min_workers: do not wait for any. */
#define FALLOW_NO_WORKERS (-1)
/* For longest_pause: never pause a worker. */
#define FALLOW_NO_PAUSE (-1)

/* As fallow::LeaseOptions. Zero stands for the default, and later releases add only at the end. */
typedef struct fallow_lease_options {
  const char* code;
  int workers;
  int min_workers;
  int cores_per_worker;
  int shared;
  uint64_t memory;
  double time_limit; /* In seconds, as all times are. */
  double wait;
  const void* init;
  size_t init_size;
  const char* transport;
  const char* account;
  const char* partition;
  const char* sandbox;
  const char* nodes; /* Each is a list, such as "n[01-16],m". */
  const char* exclude;
  int spread;
  const char* wrapper;
  int wait_for_debugger;
  double longest_pause;
} fallow_lease_options;

/* As fallow::MemoryOptions, and likewise. */
typedef struct fallow_memory_options {
  uint64_t size;
  int parts;
  uint64_t headroom;
  double time_limit;
  double wait;
  const char* transport;
  const char* account;
  const char* partition;
  const char* nodes;
  const char* exclude;
} fallow_memory_options;

/* As fallow::CallOptions. */
typedef struct fallow_call_options {
  double timeout;
  int retries;
  int repeatable;
} fallow_call_options;

/* The message of this thread's last failure. It is good until the next. */
const char* fallow_last_error(void);

int fallow_lease_open(const fallow_lease_options* options, fallow_lease** lease);
/* Becomes a guest of a shared lease. */
int fallow_lease_join(const char* token, fallow_lease** lease);
/* The text is good for as long as the lease is open. */
int fallow_lease_token(fallow_lease* lease, const char** token);
/* How many workers have no call from this process. It does not block. */
int fallow_lease_ready_workers(const fallow_lease* lease);
/* `options` may be NULL. The function is good for as long as the lease is open. */
int fallow_lease_function(fallow_lease* lease, const char* name, const fallow_call_options* options,
                          const fallow_function** function);
/* Memory that workers reach without a copy. It is good until fallow_free. */
int fallow_lease_allocate(fallow_lease* lease, size_t size, void** memory);
void fallow_free(void* memory);
/* Unfinished calls fail, and each must still be given to fallow_pending_get or _cancel. */
void fallow_lease_close(fallow_lease* lease);

/* Waits for the reply. `written` may be NULL. */
int fallow_invoke(const fallow_function* function, const void* in, size_t in_size, void* out,
                  size_t out_size, size_t* written);
/* Calls it on every worker at once, as the ranks of a group. `out` has `out_size` bytes for each
 * rank's reply, and `written`, which may be NULL, one size for each. */
int fallow_invoke_group(const fallow_function* function, const void* in, size_t in_size, void* out,
                        size_t out_size, size_t* written);
/* `in` and `out` are borrowed until the call ends. */
int fallow_submit(const fallow_function* function, const void* in, size_t in_size, void* out,
                  size_t out_size, fallow_pending** pending);
/* Never blocks: unless a worker can take the call at once, it gives 0 and a NULL `pending`. */
int fallow_try_submit(const fallow_function* function, const void* in, size_t in_size, void* out,
                      size_t out_size, fallow_pending** pending);

/* Gives 1 if the call has ended, and otherwise 0. */
int fallow_pending_ready(const fallow_pending* pending);
/* Waits until one has ended, and gives its place. Those that are NULL do not count. */
int fallow_pending_wait_any(fallow_pending* const* pending, size_t count, size_t* place);
/* Each of these two returns once the call has ended, frees it, and sets *pending to NULL. */
int fallow_pending_get(fallow_pending** pending, size_t* written);
void fallow_pending_cancel(fallow_pending** pending);

/* Memory that is leased without cores, as fallow::Memory. */
int fallow_memory_open(const fallow_memory_options* options, fallow_memory** memory);
int fallow_memory_read(const fallow_memory* memory, uint64_t offset, void* into, size_t size);
int fallow_memory_write(const fallow_memory* memory, uint64_t offset, const void* from,
                        size_t size);
/* Waits for up to `limit`. `left` is then the time until the site takes it back, or negative. */
int fallow_memory_notice(const fallow_memory* memory, double limit, double* left);
/* Lets the lease's functions read and write it. */
int fallow_lease_attach(fallow_lease* lease, const fallow_memory* memory);
void fallow_memory_close(fallow_memory* memory);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */
#endif
