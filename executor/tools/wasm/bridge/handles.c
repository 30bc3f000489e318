/* The tables from a module's handles to the site's. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "bridge.h"

mpi_guest fallow_guest;
Table tables[KINDS];

void refuse(const char* format, ...) {
  char why[256];
  va_list values;
  va_start(values, format);
  (void)vsnprintf(why, sizeof why, format, values);
  va_end(values);
  fallow_guest.refuse(why);
  abort();
}

void refuse_handle(Kind kind, Handle handle) {
  static const char* const names[] = {"",       "MPI_Comm",    "MPI_Group",   "MPI_Datatype",
                                      "MPI_Op", "MPI_Request", "MPI_Message", "MPI_Info"};
  if (tables[COMM].count == 0) refuse("MPI_Init has not been called");
  refuse("%#x is no %s, or has been freed", (unsigned)handle, names[kind]);
}

void* resized(void* old, size_t size) {
  void* memory = realloc(old, size);
  if (memory == NULL) refuse("there is no memory for %zu bytes of handles", size);
  return memory;
}

void* scratch(int which, int count, size_t each) {
  static void* memory[2];
  static size_t sizes[2];
  const size_t size = (size_t)(count > 0 ? count : 1) * each;
  if (size > sizes[which]) memory[which] = resized(memory[which], sizes[which] = size);
  return memory[which];
}

Handle add(Kind kind, Slot slot) {
  Table* table = &tables[kind];
  const int index = table->first_free != 0 ? table->first_free : table->count++;
  if (table->first_free != 0) table->first_free = table->slots[index].next_free;
  if (index == table->capacity) {
    if (index == 1 << KIND_SHIFT)
      refuse("it holds %d handles of one kind. Free those that it is done with", index);
    table->capacity = index == 0 ? 64 : 2 * index;
    table->slots = resized(table->slots, (size_t)table->capacity * sizeof slot);
  }
  slot.is_used = true;
  table->slots[index] = slot;
  return (Handle)kind << KIND_SHIFT | index;
}

void drop(Kind kind, Address place) {
  forget(kind, *int_at(place));
  *int_at(place) = (Handle)kind << KIND_SHIFT;
}

void forget(Kind kind, Handle handle) {
  Table* table = &tables[kind];
  Slot* slot = slot_of(kind, handle);
  if (slot - table->slots < table->predefined) return;
  free(slot->kept);
  slot->is_used = false;
  slot->next_free = table->first_free;
  table->first_free = (int)(slot - table->slots);
}

static Handle add_comm(MPI_Comm comm) {
  Slot slot = {.comm = comm};
  MPI_Comm_rank(comm, &slot.rank);
  MPI_Comm_size(comm, &slot.ranks);
  int topology = MPI_UNDEFINED;
  MPI_Topo_test(comm, &topology);
  if (topology == MPI_DIST_GRAPH) {
    MPI_Dist_graph_neighbors_count(comm, &slot.sources, &slot.targets, &(int){0});
  } else if (topology == MPI_CART) {
    int dimensions = 0;
    MPI_Cartdim_get(comm, &dimensions);
    slot.sources = slot.targets = 2 * dimensions;
  }
  return add(COMM, slot);
}

Handle add_type(MPI_Datatype type) {
  MPI_Count size = 0;
  MPI_Aint bound = 0;
  MPI_Aint extent = 0;
  MPI_Aint low = 0;
  MPI_Aint span = 0;
  MPI_Type_size_x(type, &size);
  MPI_Type_get_extent(type, &bound, &extent);
  if (size != 0) MPI_Type_get_true_extent(type, &low, &span);
  /* Past this, what is built on it could overflow unseen. */
  const long long most = 1LL << 36;
  if (size < 0 || size > most || llabs(bound) > most || llabs(extent) > most || llabs(low) > most ||
      span < 0 || span > most)
    refuse("the datatype is far larger than a module's memory");
  return add(TYPE, (Slot){.type = type,
                          .distinct = type,
                          .size = size,
                          .extent = extent,
                          .low = low,
                          .high = low + span});
}

int give_comm(int code, const MPI_Comm* made, Address result) {
  return give(code,
              code != MPI_SUCCESS || *made == MPI_COMM_NULL ? COMM << KIND_SHIFT : add_comm(*made),
              result);
}

int give_group(int code, const MPI_Group* made, Address result) {
  if (code != MPI_SUCCESS) return outcome(code);
  return give(
      code, *made == MPI_GROUP_EMPTY ? GROUP << KIND_SHIFT | 1 : add(GROUP, (Slot){.group = *made}),
      result);
}

/* In the order of the module's <mpi.h>. */
void enter_predefined(void) {
  add(COMM, (Slot){.comm = MPI_COMM_NULL});
  add_comm(MPI_COMM_WORLD);
  add_comm(MPI_COMM_SELF);
  add(GROUP, (Slot){.group = MPI_GROUP_NULL});
  add(GROUP, (Slot){.group = MPI_GROUP_EMPTY});
  add(REQUEST, (Slot){.request = MPI_REQUEST_NULL});
  add(MESSAGE, (Slot){.message = MPI_MESSAGE_NULL});
  add(MESSAGE, (Slot){.message = MPI_MESSAGE_NO_PROC});
  add(INFO, (Slot){.info = MPI_INFO_NULL});

  const MPI_Op ops[] = {MPI_OP_NULL, MPI_MAX, MPI_MIN,  MPI_SUM,  MPI_PROD,   MPI_LAND,  MPI_BAND,
                        MPI_LOR,     MPI_BOR, MPI_LXOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};
  for (int i = 0; i < LENGTH(ops); ++i) add(OP, (Slot){.op = ops[i]});

  /* A module's `long` and addresses have 32 bits. Such a type keeps its own name. */
  const struct {
    MPI_Datatype type;
    const char* name;
  } types[] = {{MPI_CHAR, NULL},
               {MPI_SIGNED_CHAR, NULL},
               {MPI_UNSIGNED_CHAR, NULL},
               {MPI_BYTE, NULL},
               {MPI_WCHAR, NULL},
               {MPI_SHORT, NULL},
               {MPI_UNSIGNED_SHORT, NULL},
               {MPI_INT, NULL},
               {MPI_UNSIGNED, NULL},
               {MPI_INT32_T, "MPI_LONG"},
               {MPI_UINT32_T, "MPI_UNSIGNED_LONG"},
               {MPI_LONG_LONG_INT, NULL},
               {MPI_UNSIGNED_LONG_LONG, NULL},
               {MPI_FLOAT, NULL},
               {MPI_DOUBLE, NULL},
               {make_long_double(), "MPI_LONG_DOUBLE"},
               {MPI_INT8_T, NULL},
               {MPI_INT16_T, NULL},
               {MPI_INT32_T, NULL},
               {MPI_INT64_T, NULL},
               {MPI_UINT8_T, NULL},
               {MPI_UINT16_T, NULL},
               {MPI_UINT32_T, NULL},
               {MPI_UINT64_T, NULL},
               {MPI_C_BOOL, NULL},
               {MPI_C_FLOAT_COMPLEX, NULL},
               {MPI_C_DOUBLE_COMPLEX, NULL},
               {MPI_INT32_T, "MPI_AINT"},
               {MPI_INT64_T, "MPI_OFFSET"},
               {MPI_INT64_T, "MPI_COUNT"},
               {MPI_PACKED, NULL},
               {MPI_FLOAT_INT, NULL},
               {MPI_DOUBLE_INT, NULL},
               {MPI_2INT, "MPI_LONG_INT"},
               {MPI_2INT, NULL},
               {MPI_SHORT_INT, NULL}};
  add(TYPE, (Slot){.type = MPI_DATATYPE_NULL});
  for (int i = 0; i < LENGTH(types); ++i) {
    Slot* slot = slot_of(TYPE, add_type(types[i].type));
    slot->name = types[i].name;
    if (slot->name != NULL) MPI_Type_dup(slot->type, &slot->distinct);
  }

  slot_of(TYPE, GUEST_LONG_DOUBLE)->has_long_double = true;

  for (Kind kind = COMM; kind < KINDS; ++kind) tables[kind].predefined = tables[kind].count;
}

void free_predefined(void) {
  for (int i = 0; i < tables[TYPE].predefined; ++i) {
    if (tables[TYPE].slots[i].name != NULL) MPI_Type_free(&tables[TYPE].slots[i].distinct);
  }
  free_long_double();
}
