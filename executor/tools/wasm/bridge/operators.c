/* Operators that are the module's own, and those on its `long double`. */
#include <float.h>
#include <string.h>

#include "bridge.h"

enum { MOST_FUNCTIONS = 64, GUEST_MAX = OP << KIND_SHIFT | 1, GUEST_PROD = GUEST_MAX + 3 };

/* The module's functions. MPI tells an operator nothing of itself, so each has one of ours. */
static uint32_t functions[MOST_FUNCTIONS];
static int function_count;

/* 0 if the module has freed it, as it may while a reduction is under way. */
static Handle handle_of_type(MPI_Datatype type) {
  for (int i = 0; i < tables[TYPE].count; ++i) {
    if (tables[TYPE].slots[i].is_used && tables[TYPE].slots[i].distinct == type)
      return TYPE << KIND_SHIFT | i;
  }
  return 0;
}

static bool is_in_module(const char* start, int64_t size) {
  const uint64_t offset = (uintptr_t)start - (uintptr_t)*fallow_guest.memory;
  return (bool)(offset <= **fallow_guest.memory_size &&
                (uint64_t)size <= **fallow_guest.memory_size - offset);
}

static Address room_for(int64_t size) {
  static Address room;
  static int64_t room_size;
  if (size > room_size) room = fallow_guest.reallocate(room, (uint64_t)(room_size = size));
  if (room == 0) refuse("there is no memory for an operator's %lld bytes", (long long)size);
  return room;
}

/* An operand that is in MPI's own memory is copied to the module's. */
static void apply(uint32_t function, char* operands[2], int count, MPI_Datatype native) {
  const Handle known = handle_of_type(native);
  const Handle handle = known != 0 ? known : add_type(native);
  const Slot type = *slot_of(TYPE, handle);
  const int64_t last = (int64_t)(count > 0 ? count - 1 : 0) * type.extent;
  const int64_t low = type.low + (last < 0 ? last : 0);
  const int64_t span = type.high + (last > 0 ? last : 0) - low;
  const int64_t apart = (span + 31) / 16 * 16;
  const Address room = room_for(16 + 2 * apart);
  ints_at(room, 2)[0] = count;
  ints_at(room, 2)[1] = handle;

  uint32_t arguments[4] = {0, 0, room, room + 4};
  char* places[2];
  for (int i = 0; i < 2; ++i) {
    places[i] = operands[i] + low;
    if (!is_in_module(places[i], span))
      places[i] = memcpy(bytes_at((Address)(room + 16 + i * apart + (low & 15)), span), places[i],
                         (size_t)span);
    arguments[i] = (uint32_t)(places[i] - low - (char*)*fallow_guest.memory);
  }
  fallow_guest.call_back(function, arguments);
  if (places[1] != operands[1] + low) memcpy(operands[1] + low, places[1], (size_t)span);
  if (known == 0) forget(TYPE, handle);
}

/* Each number from 000 to 077, in octal. */
#define EIGHT(use, n) \
  use(n##0) use(n##1) use(n##2) use(n##3) use(n##4) use(n##5) use(n##6) use(n##7)
#define ALL(use) \
  EIGHT(use, 00) \
  EIGHT(use, 01) \
  EIGHT(use, 02) EIGHT(use, 03) EIGHT(use, 04) EIGHT(use, 05) EIGHT(use, 06) EIGHT(use, 07)
#define DEFINE_RELAY(n)                                                        \
  static void relay_##n(void* in, void* out, int* count, MPI_Datatype* type) { \
    apply(functions[n], (char*[]){in, out}, *count, *type);                    \
  }
#define NAME_RELAY(n) relay_##n,

/* NOLINTBEGIN(readability-non-const-parameter): it is MPI's signature. */
ALL(DEFINE_RELAY)
static MPI_User_function* const relays[MOST_FUNCTIONS] = {ALL(NAME_RELAY)};

IMPORT(Op_create, uint32_t function, int commutes, Address result) {
  int index = 0;
  while (index < function_count && functions[index] != function) ++index;
  if (index == MOST_FUNCTIONS) refuse("its operators have more than %d functions", MOST_FUNCTIONS);
  if (index == function_count) functions[function_count++] = function;
  Slot made = {.op = MPI_OP_NULL};
  const int code = MPI_Op_create(relays[index], commutes, &made.op);
  return give(code, add(OP, made), result);
}

FREES(Op_free, OP, op)

PASS(Op_commutative, (Handle op, Address result), (slot_of(OP, op)->op, int_at(result)))

#if LDBL_MANT_DIG == 113
typedef long double Quad __attribute__((aligned(8)));
#else
typedef __float128 Quad __attribute__((aligned(8)));
#endif

#define ON_QUADS(name, result)                                                   \
  static void name(void* in, void* out, int* count, MPI_Datatype* type UNUSED) { \
    for (int i = 0; i < *count; ++i) {                                           \
      const Quad a = ((Quad*)in)[i];                                             \
      const Quad b = ((Quad*)out)[i];                                            \
      ((Quad*)out)[i] = (result);                                                \
    }                                                                            \
  }

ON_QUADS(greatest_quad, a > b ? a : b)
ON_QUADS(least_quad, a < b ? a : b)
ON_QUADS(sum_of_quads, a + b)
ON_QUADS(product_of_quads, (a) * (b))
/* NOLINTEND(readability-non-const-parameter) */

static MPI_Op quad_ops[4];

MPI_Datatype make_long_double(void) {
  MPI_User_function* const kernels[] = {greatest_quad, least_quad, sum_of_quads, product_of_quads};
  for (int i = 0; i < LENGTH(kernels); ++i) MPI_Op_create(kernels[i], 1, &quad_ops[i]);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  /* One element of 16 bytes, as MPI_Get_elements must count it. */
  MPI_Type_contiguous(1, MPI_C_DOUBLE_COMPLEX, &type);
  MPI_Type_commit(&type);
  return type;
}

void free_long_double(void) {
  for (int i = 0; i < LENGTH(quad_ops); ++i) MPI_Op_free(&quad_ops[i]);
  MPI_Type_free(&slot_of(TYPE, GUEST_LONG_DOUBLE)->type);
}

MPI_Datatype type_for(Handle op, Handle type) {
  const bool is_modules = slot_of(OP, op) - tables[OP].slots >= tables[OP].predefined;
  return (int)is_modules ? slot_of(TYPE, type)->distinct : type_of(type);
}

MPI_Op op_for(Handle op, Handle type) {
  const bool is_on_quads = slot_of(TYPE, type) == slot_of(TYPE, GUEST_LONG_DOUBLE);
  return is_on_quads && op >= GUEST_MAX && op <= GUEST_PROD ? quad_ops[op - GUEST_MAX]
                                                            : slot_of(OP, op)->op;
}
