/* The bridge has each function of fallow-mpicc's <mpi.h>. It checks the module's buffers, trades
 * its handles and constants for the site's, and calls the site's MPI on the module's own memory.
 */
#ifndef FALLOW_MPI_BRIDGE_H
#define FALLOW_MPI_BRIDGE_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#include "guest.h"

typedef uint32_t Address;
typedef int32_t Handle;

/* fallow-wasm finds MPI_Send with six parameters as fallow_MPI_Send_6. */
#define EXPORTED __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
#define IMPORT(name, ...) IMPORT_COUNTED(name, COUNT(__VA_ARGS__), __VA_ARGS__)
#define IMPORT_COUNTED(name, count, ...) IMPORT_NAMED(name, count, __VA_ARGS__)
#define IMPORT_NAMED(name, count, ...) \
  EXPORTED int fallow_MPI_##name##_##count(void* context UNUSED, __VA_ARGS__)
#define COUNT(...) THIRTEENTH(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define THIRTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, ...) m
#define UNPACK(...) __VA_ARGS__
#define LENGTH(array) ((int)(sizeof(array) / sizeof(array)[0]))

/* Imports that only pass on `arguments`. Both lists are in brackets. */
#define PASS(name, parameters, arguments) \
  IMPORT(name, UNPACK parameters) { return outcome(MPI_##name arguments); }
#define PASS_WITH_REQUEST(name, parameters, arguments)                                \
  IMPORT(name, UNPACK parameters, Address request) {                                  \
    return give_request(MPI_##name(UNPACK arguments, new_request(request)), request); \
  }
#define PASS_BOTH(name, immediate_name, parameters, arguments) \
  PASS(name, parameters, arguments)                            \
  PASS_WITH_REQUEST(immediate_name, parameters, arguments)

/* For a result that is one of MPI's constants, or may be. */
#define TELLS(name, parameters, arguments, translate)      \
  IMPORT(name, UNPACK parameters, Address result) {        \
    int value = 0;                                         \
    const int code = MPI_##name(UNPACK arguments, &value); \
    return give(code, translate(value), result);           \
  }
#define MAKES_COMM(name, parameters, arguments)                           \
  IMPORT(name, UNPACK parameters, Address result) {                       \
    MPI_Comm made = MPI_COMM_NULL;                                        \
    return give_comm(MPI_##name(UNPACK arguments, &made), &made, result); \
  }
/* `member` is the Slot's for that kind. */
#define FREES(name, kind, member)                \
  IMPORT(name, Address place) {                  \
    Slot freed = *slot_of(kind, *int_at(place)); \
    drop(kind, place);                           \
    return outcome(MPI_##name(&freed.member));   \
  }

/* The module's constants. */
enum {
  GUEST_ANY = -1,
  GUEST_PROC_NULL = -2,
  GUEST_UNDEFINED = -32766,
  GUEST_IN_PLACE = 1,
  GUEST_NAME_BYTES = 64
};
typedef enum Kind { COMM = 1, GROUP, TYPE, OP, REQUEST, MESSAGE, INFO, KINDS } Kind;
enum { KIND_SHIFT = 24, GUEST_LONG_DOUBLE = TYPE << KIND_SHIFT | 16 };

/* What a handle stands for. */
typedef struct Slot {
  union {
    MPI_Comm comm;
    MPI_Group group;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Request request;
    MPI_Message message;
    MPI_Info info;
  };
  bool is_used;
  int next_free;
  /* Of a communicator. The last two count the neighbours that it hears from, and sends to. */
  int rank, ranks, sources, targets;
  void* kept; /* What a request needs until it ends. It is freed with the handle. */
  /* Of a datatype. Its bytes are from `low` up to `high`, from where an element starts. */
  int64_t size, extent, low, high;
  bool has_long_double;
  const char* name; /* If the site's MPI knows it by another. */
  /* What an operator of the module's is given. It is a duplicate where `type` has two names. */
  MPI_Datatype distinct;
} Slot;

typedef struct Table {
  Slot* slots;
  int count, capacity, predefined, first_free;
} Table;

extern EXPORTED mpi_guest fallow_guest;
extern Table tables[KINDS];

/* In handles.c. */

__attribute__((noreturn, cold, format(printf, 1, 2))) void refuse(const char* format, ...);
__attribute__((noreturn, cold)) void refuse_handle(Kind kind, Handle handle);
/* As realloc, but it does not fail. */
void* resized(void* old, size_t size);
void enter_predefined(void);
/* Or MPICH reports a leak. */
void free_predefined(void);
Handle add(Kind kind, Slot slot);
Handle add_type(MPI_Datatype type);
void forget(Kind kind, Handle handle);
/* Ends the handle at `place`, and leaves the null one there. */
void drop(Kind kind, Address place);
/* Each passes on `code`, and if that is success, leaves a new handle for `*made` at `result`. */
int give_comm(int code, const MPI_Comm* made, Address result);
int give_group(int code, const MPI_Group* made, Address result);
/* Memory that lasts until the next call with the same `which`, 0 or 1. */
void* scratch(int which, int count, size_t each);

/* In environment.c. */

int guest_error(int code);
/* Copies as much of it as fits. */
int give_text(int code, const char* text, int room, Address result, Address length);
const char* text_at(Address address);

/* In requests.c. */

MPI_Request* new_request(Address result);
/* `status` may be 0. */
int give_status(int code, const MPI_Status* native, Address status);

/* In operators.c. */

/* The site's stand-in for `long double`, which in a module is IEEE's 128 bits. */
MPI_Datatype make_long_double(void);
void free_long_double(void);
/* For a reduction. */
MPI_Datatype type_for(Handle op, Handle type);
MPI_Op op_for(Handle op, Handle type);

static inline int outcome(int code) { return code == MPI_SUCCESS ? 0 : guest_error(code); }

/* The module's memory. */

static inline void check_range(__int128 from, __int128 to) {
  if (from < 0 || to > (__int128)**fallow_guest.memory_size)
    refuse("out of bounds memory access: %.0f bytes at %.0f, and its memory ends at %.0f",
           (double)(to - from), (double)from, (double)**fallow_guest.memory_size);
}

static inline void* bytes_at(Address address, int64_t size) {
  if (size > 0) check_range(address, address + size);
  return *fallow_guest.memory + address;
}

static inline int* ints_at(Address address, int64_t count) { return bytes_at(address, count * 4); }
static inline int* int_at(Address address) { return ints_at(address, 1); }

static inline int64_t sum_of(Address ints, int count) {
  int64_t sum = 0;
  for (int i = 0; i < count; ++i) sum += ints_at(ints, count)[i];
  return sum;
}

/* For a call that was given `new_request(result)`. If it failed, there is no request. */
static inline int give_request(int code, Address result) {
  if (code != MPI_SUCCESS) drop(REQUEST, result);
  return outcome(code);
}

static inline int give(int code, int value, Address result) {
  *int_at(result) = value;
  return outcome(code);
}

/* Handles and constants. */

static inline Slot* slot_of(Kind kind, Handle handle) {
  const uint32_t index = (uint32_t)handle - ((uint32_t)kind << KIND_SHIFT);
  if (index >= (uint32_t)tables[kind].count || !tables[kind].slots[index].is_used)
    refuse_handle(kind, handle);
  return &tables[kind].slots[index];
}

static inline MPI_Comm comm_of(Handle comm) { return slot_of(COMM, comm)->comm; }
static inline int ranks_of(Handle comm) { return slot_of(COMM, comm)->ranks; }
static inline MPI_Group group_of(Handle group) { return slot_of(GROUP, group)->group; }
static inline MPI_Datatype type_of(Handle type) { return slot_of(TYPE, type)->type; }
static inline MPI_Info info_of(Handle info) { return slot_of(INFO, info)->info; }

static inline int rank_of(int rank) {
  if (rank == GUEST_ANY) return MPI_ANY_SOURCE;
  return rank == GUEST_PROC_NULL ? MPI_PROC_NULL : rank;
}
static inline int tag_of(int tag) { return tag == GUEST_ANY ? MPI_ANY_TAG : tag; }
static inline int number_of(int number) {
  return number == GUEST_UNDEFINED ? MPI_UNDEFINED : number;
}

static inline int guest_number(int number) {
  return number == MPI_UNDEFINED ? GUEST_UNDEFINED : number;
}
static inline int guest_rank(int rank) {
  if (rank == MPI_ANY_SOURCE) return GUEST_ANY;
  return rank == MPI_PROC_NULL ? GUEST_PROC_NULL : guest_number(rank);
}

/* Buffers. A negative count is left for the site's MPI to refuse. */

static inline void check_elements(__int128 start, int64_t count, const Slot* type) {
  if (count <= 0 || type->size == 0) return;
  const __int128 last = start + (__int128)(count - 1) * type->extent;
  check_range((last < start ? last : start) + type->low,
              (last < start ? start : last) + type->high);
}

static inline void* elements_at(Address address, int64_t count, Handle type) {
  check_elements(address, count, slot_of(TYPE, type));
  return *fallow_guest.memory + address;
}

/* The three arguments that MPI takes for a buffer. */
#define DATA(address, count, type) elements_at(address, count, type), count, type_of(type)

#endif
