/* Derived datatypes, and packing. A module's addresses are offsets in its memory, and MPI_BOTTOM is
 * where that starts, so displacements need only be widened. */
#include "bridge.h"

static const MPI_Datatype* types_at(Address address, int count) {
  const Handle* handles = ints_at(address, count);
  MPI_Datatype* types = (MPI_Datatype*)scratch(1, count, sizeof(MPI_Datatype));
  for (int i = 0; i < count; ++i) types[i] = type_of(handles[i]);
  return types;
}

static const MPI_Aint* displacements_at(Address address, int count) {
  const int* narrow = ints_at(address, count);
  MPI_Aint* wide = scratch(0, count, sizeof(MPI_Aint));
  for (int i = 0; i < count; ++i) wide[i] = narrow[i];
  return wide;
}

static int give_type(int code, MPI_Datatype made, bool has_long_double, Address result) {
  if (code != MPI_SUCCESS) return outcome(code);
  const Handle type = add_type(made);
  slot_of(TYPE, type)->has_long_double = has_long_double;
  return give(code, type, result);
}

/* Of one older type, whose parameter is `type`. */
#define MAKES_TYPE(name, parameters, arguments)                                 \
  IMPORT(name, UNPACK parameters, Address result) {                             \
    MPI_Datatype made = MPI_DATATYPE_NULL;                                      \
    const int code = MPI_##name(UNPACK arguments, &made);                       \
    return give_type(code, made, slot_of(TYPE, type)->has_long_double, result); \
  }

MAKES_TYPE(Type_dup, (Handle type), (type_of(type)))
MAKES_TYPE(Type_contiguous, (int count, Handle type), (count, type_of(type)))
MAKES_TYPE(Type_vector, (int count, int length, int stride, Handle type),
           (count, length, stride, type_of(type)))
MAKES_TYPE(Type_create_hvector, (int count, int length, int stride, Handle type),
           (count, length, stride, type_of(type)))
MAKES_TYPE(Type_indexed, (int count, Address lengths, Address offsets, Handle type),
           (count, ints_at(lengths, count), ints_at(offsets, count), type_of(type)))
MAKES_TYPE(Type_create_hindexed, (int count, Address lengths, Address offsets, Handle type),
           (count, ints_at(lengths, count), displacements_at(offsets, count), type_of(type)))
MAKES_TYPE(Type_create_indexed_block, (int count, int length, Address offsets, Handle type),
           (count, length, ints_at(offsets, count), type_of(type)))
MAKES_TYPE(Type_create_hindexed_block, (int count, int length, Address offsets, Handle type),
           (count, length, displacements_at(offsets, count), type_of(type)))
MAKES_TYPE(Type_create_subarray,
           (int count, Address sizes, Address parts, Address starts, int order, Handle type),
           (count, ints_at(sizes, count), ints_at(parts, count), ints_at(starts, count),
            order == 0 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, type_of(type)))

/* Its extent is then the user's affair. */
IMPORT(Type_create_resized, Handle type, int bound, int extent, Address result) {
  MPI_Datatype made = MPI_DATATYPE_NULL;
  const int code = MPI_Type_create_resized(type_of(type), bound, extent, &made);
  return give_type(code, made, false, result);
}

/* A `long double` pads a structure to 16 bytes, and its stand-in only to 8. */
IMPORT(Type_create_struct, int count, Address lengths, Address offsets, Address types,
       Address result) {
  MPI_Datatype made = MPI_DATATYPE_NULL;
  int code =
      MPI_Type_create_struct(count, ints_at(lengths, count), displacements_at(offsets, count),
                             types_at(types, count), &made);
  bool has_long_double = false;
  for (int i = 0; i < count; ++i)
    has_long_double |= slot_of(TYPE, ints_at(types, count)[i])->has_long_double;
  if (code == MPI_SUCCESS && has_long_double) {
    MPI_Datatype unpadded = made;
    MPI_Aint bound = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(unpadded, &bound, &extent);
    code = MPI_Type_create_resized(unpadded, bound, (extent + 15) / 16 * 16, &made);
    MPI_Type_free(&unpadded);
  }
  return give_type(code, made, has_long_double, result);
}

PASS(Type_commit, (Address place), (&slot_of(TYPE, *int_at(place))->type))
PASS(Type_set_name, (Handle type, Address name), (type_of(type), text_at(name)))

FREES(Type_free, TYPE, type)

TELLS(Type_size, (Handle type), (type_of(type)), guest_number)

#define EXTENT(name)                                                \
  IMPORT(name, Handle type, Address bound, Address extent) {        \
    MPI_Aint both[2] = {0};                                         \
    const int code = MPI_##name(type_of(type), &both[0], &both[1]); \
    *int_at(bound) = (int)both[0];                                  \
    return give(code, (int)both[1], extent);                        \
  }

EXTENT(Type_get_extent)
EXTENT(Type_get_true_extent)

IMPORT(Type_get_name, Handle type, Address result, Address length) {
  char text[MPI_MAX_OBJECT_NAME] = "";
  const char* own = slot_of(TYPE, type)->name;
  return give_text(MPI_Type_get_name(type_of(type), text, &(int){0}), own != NULL ? own : text,
                   GUEST_NAME_BYTES, result, length);
}

IMPORT(Get_address, Address address, Address result) {
  return give(MPI_SUCCESS, (int)address, result);
}

/* Not every MPI checks that what is packed fits. */
static int* position_at(Address position, int size, int count, Handle type) {
  const int start = *int_at(position);
  if (start < 0 || start > size) refuse("the position is %d, in a buffer of %d bytes", start, size);
  if (count > 0 && (__int128)count * slot_of(TYPE, type)->size > size - start)
    refuse("%d elements do not fit the %d bytes that the buffer has left", count, size - start);
  return int_at(position);
}

PASS(Pack,
     (Address data, int count, Handle type, Address packed, int size, Address position,
      Handle comm),
     (DATA(data, count, type), bytes_at(packed, size), size,
      position_at(position, size, count, type), comm_of(comm)))
PASS(Unpack,
     (Address packed, int size, Address position, Address data, int count, Handle type,
      Handle comm),
     (bytes_at(packed, size), size, position_at(position, size, count, type),
      DATA(data, count, type), comm_of(comm)))
PASS(Pack_size, (int count, Handle type, Handle comm, Address result),
     (count, type_of(type), comm_of(comm), int_at(result)))
