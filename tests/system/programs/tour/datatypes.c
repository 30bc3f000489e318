#include "tour.h"

static int source[ROOM], target[ROOM];

static void predefined(void) {
  const MPI_Datatype all[] = {MPI_CHAR,
                              MPI_SIGNED_CHAR,
                              MPI_UNSIGNED_CHAR,
                              MPI_BYTE,
                              MPI_WCHAR,
                              MPI_SHORT,
                              MPI_UNSIGNED_SHORT,
                              MPI_INT,
                              MPI_UNSIGNED,
                              MPI_LONG,
                              MPI_UNSIGNED_LONG,
                              MPI_LONG_LONG_INT,
                              MPI_UNSIGNED_LONG_LONG,
                              MPI_FLOAT,
                              MPI_DOUBLE,
                              MPI_LONG_DOUBLE,
                              MPI_INT8_T,
                              MPI_INT16_T,
                              MPI_INT32_T,
                              MPI_INT64_T,
                              MPI_UINT8_T,
                              MPI_UINT16_T,
                              MPI_UINT32_T,
                              MPI_UINT64_T,
                              MPI_C_BOOL,
                              MPI_C_FLOAT_COMPLEX,
                              MPI_C_DOUBLE_COMPLEX,
                              MPI_AINT,
                              MPI_OFFSET,
                              MPI_COUNT,
                              MPI_PACKED,
                              MPI_FLOAT_INT,
                              MPI_DOUBLE_INT,
                              MPI_LONG_INT,
                              MPI_2INT,
                              MPI_SHORT_INT};
  for (int i = 0; i < LENGTH(all); ++i) {
    char name[MPI_MAX_OBJECT_NAME];
    int size = 0;
    MPI_Type_get_name(all[i], name, &size);
    MPI_Type_size(all[i], &size);
    const int has_a_long = all[i] == MPI_LONG || all[i] == MPI_UNSIGNED_LONG ||
                           all[i] == MPI_AINT || all[i] == MPI_LONG_INT;
    show(name, (int[]){has_a_long ? size - (int)sizeof(long) : size}, 1);
  }
}

/* Sends two of it round the ring, from the middle of an array, and frees it. */
static void try_type(const char* what, MPI_Datatype* type) {
  MPI_Aint bounds[4] = {0};
  int size = 0;
  MPI_Type_commit(type);
  MPI_Type_size(*type, &size);
  MPI_Type_get_extent(*type, &bounds[0], &bounds[1]);
  MPI_Type_get_true_extent(*type, &bounds[2], &bounds[3]);
  show(what, (int[]){size, (int)bounds[0], (int)bounds[1], (int)bounds[2], (int)bounds[3]}, 5);
  fill(source, ROOM);
  memset(target, 0, sizeof target);
  MPI_Sendrecv(source + 16, 2, *type, next, 0, target + 16, 2, *type, previous, 0, WORLD,
               MPI_STATUS_IGNORE);
  MPI_Type_free(type);
  show(*type == MPI_DATATYPE_NULL ? what : "a stale type", target, 64);
}

static void derived(void) {
  const int lengths[] = {2, 1, 3};
  const int offsets[] = {7, -2, 1};
  const MPI_Aint bytes[] = {28, -8, 4};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  char name[MPI_MAX_OBJECT_NAME];
  MPI_Type_dup(MPI_INT, &type);
  MPI_Type_set_name(type, "a copy");
  MPI_Type_get_name(type, name, &(int){0});
  try_type(name, &type);
  MPI_Type_contiguous(3, MPI_INT, &type);
  try_type("contiguous", &type);
  MPI_Type_vector(3, 2, 4, MPI_INT, &type);
  try_type("vector", &type);
  MPI_Type_create_hvector(3, 1, -12, MPI_INT, &type);
  try_type("hvector", &type);
  MPI_Type_indexed(3, lengths, offsets, MPI_INT, &type);
  try_type("indexed", &type);
  MPI_Type_create_hindexed(3, lengths, bytes, MPI_INT, &type);
  try_type("hindexed", &type);
  MPI_Type_create_hindexed_block(3, 2, bytes, MPI_INT, &type);
  try_type("hindexed_block", &type);
  MPI_Type_create_resized(MPI_INT, -4, 20, &type);
  try_type("resized", &type);
  for (int i = 0; i < 2; ++i) {
    MPI_Type_create_subarray(2, (int[]){4, 5}, (int[]){2, 3}, (int[]){1, 2},
                             i == 0 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, MPI_INT, &type);
    try_type("subarray", &type);
  }
}

static void records(void) {
  struct {
    char letter;
    long count;
    double mass;
  } record = {(char)('a' + rank), -rank, rank + 0.5};
  MPI_Aint places[3];
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Get_address(&record.letter, &places[0]);
  MPI_Get_address(&record.count, &places[1]);
  MPI_Get_address(&record.mass, &places[2]);
  MPI_Type_create_struct(3, (int[]){1, 1, 1}, places,
                         (MPI_Datatype[]){MPI_CHAR, MPI_LONG, MPI_DOUBLE}, &type);
  MPI_Type_commit(&type);
  MPI_Bcast(MPI_BOTTOM, 1, type, 2, WORLD);
  say("%d: a record %c %ld %g, %d\n", rank, record.letter, record.count, record.mass,
      MPI_Aint_diff(places[1], places[0]) == sizeof(long));

  char packed[128];
  int position = 0;
  int most = 0;
  MPI_Pack_size(3, MPI_INT, WORLD, &most);
  MPI_Pack(source, 3, MPI_INT, packed, sizeof packed, &position, WORLD);
  const int fits = position <= most;
  MPI_Pack(&record.mass, 1, MPI_DOUBLE, packed, sizeof packed, &position, WORLD);
  MPI_Sendrecv_replace(packed, position, MPI_PACKED, next, 0, previous, 0, WORLD,
                       MPI_STATUS_IGNORE);
  position = 0;
  MPI_Unpack(packed, sizeof packed, &position, target, 3, MPI_INT, WORLD);
  show(fits ? "unpacked" : "too little room", target, 3);
  MPI_Type_free(&type);
}

static void long_doubles(void) {
  struct Pair {
    long double value;
    int place;
  } pairs[2] = {{rank + 0.25L, rank}, {rank + 0.5L, -rank}};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, sizeof(long double)},
                         (MPI_Datatype[]){MPI_LONG_DOUBLE, MPI_INT}, &type);
  MPI_Type_commit(&type);
  MPI_Bcast(pairs, 2, type, 2, WORLD);
  MPI_Status status;
  int elements[2] = {0};
  MPI_Sendrecv_replace(pairs, 2, type, next, 0, previous, 0, WORLD, &status);
  MPI_Get_elements(&status, type, &elements[0]);
  MPI_Sendrecv_replace(pairs, 1, MPI_LONG_DOUBLE, next, 0, previous, 0, WORLD, &status);
  MPI_Get_elements(&status, MPI_LONG_DOUBLE, &elements[1]);
  show("long doubles' elements", elements, 2);
  MPI_Type_free(&type);
  say("%d: pairs %Lg %d %Lg %d\n", rank, pairs[0].value, pairs[0].place, pairs[1].value,
      pairs[1].place);
}

void tour_datatypes(void) {
  long_doubles();
  predefined();
  derived();
  records();
}
