/* Communicators and groups. */
#include "bridge.h"

enum { GUEST_TAG_UB = 0, GUEST_WTIME_IS_GLOBAL = 1 };

#define MAKES_GROUP(name, parameters, arguments)                           \
  IMPORT(name, UNPACK parameters, Address result) {                        \
    MPI_Group made = MPI_GROUP_NULL;                                       \
    return give_group(MPI_##name(UNPACK arguments, &made), &made, result); \
  }

static int guest_likeness(int likeness) {
  const int all[] = {MPI_IDENT, MPI_CONGRUENT, MPI_SIMILAR};
  int index = 0;
  while (index < LENGTH(all) && all[index] != likeness) ++index;
  return index;
}

PASS(Comm_rank, (Handle comm, Address result), (comm_of(comm), int_at(result)))
PASS(Comm_size, (Handle comm, Address result), (comm_of(comm), int_at(result)))
PASS(Comm_test_inter, (Handle comm, Address result), (comm_of(comm), int_at(result)))
PASS(Comm_set_name, (Handle comm, Address name), (comm_of(comm), text_at(name)))
TELLS(Comm_compare, (Handle one, Handle other), (comm_of(one), comm_of(other)), guest_likeness)
MAKES_COMM(Comm_dup, (Handle comm), (comm_of(comm)))
MAKES_COMM(Comm_split, (Handle comm, int colour, int key), (comm_of(comm), number_of(colour), key))
MAKES_COMM(Comm_split_type, (Handle comm, int how, int key, Handle info),
           (comm_of(comm), how == GUEST_UNDEFINED ? MPI_UNDEFINED : MPI_COMM_TYPE_SHARED, key,
            info_of(info)))
MAKES_COMM(Comm_create, (Handle comm, Handle group), (comm_of(comm), group_of(group)))
MAKES_COMM(Comm_create_group, (Handle comm, Handle group, int tag),
           (comm_of(comm), group_of(group), tag))
MAKES_GROUP(Comm_group, (Handle comm), (comm_of(comm)))

FREES(Comm_free, COMM, comm)

IMPORT(Comm_get_name, Handle comm, Address result, Address length) {
  char text[MPI_MAX_OBJECT_NAME] = "";
  return give_text(MPI_Comm_get_name(comm_of(comm), text, &(int){0}), text, GUEST_NAME_BYTES,
                   result, length);
}

/* The result is a pointer, so the value must be kept in the module's memory. */
IMPORT(Comm_get_attr, Handle comm, int key, Address result, Address is_set) {
  static Address kept;
  if (key != GUEST_TAG_UB && key != GUEST_WTIME_IS_GLOBAL) refuse("%d is no attribute's key", key);
  const int* value = NULL;
  const int code =
      MPI_Comm_get_attr(comm_of(comm), key == GUEST_TAG_UB ? MPI_TAG_UB : MPI_WTIME_IS_GLOBAL,
                        (void*)&value, int_at(is_set));
  if (value == NULL) return outcome(code);
  if (kept == 0) kept = fallow_guest.reallocate(0, 8);
  if (kept == 0) refuse("it is out of memory");
  ints_at(kept, 2)[key] = *value;
  return give(code, (int)kept + 4 * key, result);
}

/* Groups. */

PASS(Group_size, (Handle group, Address result), (group_of(group), int_at(result)))
TELLS(Group_rank, (Handle group), (group_of(group)), guest_number)
TELLS(Group_compare, (Handle one, Handle other), (group_of(one), group_of(other)), guest_likeness)
MAKES_GROUP(Group_incl, (Handle group, int count, Address ranks),
            (group_of(group), count, ints_at(ranks, count)))
MAKES_GROUP(Group_excl, (Handle group, int count, Address ranks),
            (group_of(group), count, ints_at(ranks, count)))
MAKES_GROUP(Group_range_incl, (Handle group, int count, Address ranges),
            (group_of(group), count, bytes_at(ranges, 12LL * count)))
MAKES_GROUP(Group_range_excl, (Handle group, int count, Address ranges),
            (group_of(group), count, bytes_at(ranges, 12LL * count)))
MAKES_GROUP(Group_union, (Handle one, Handle other), (group_of(one), group_of(other)))
MAKES_GROUP(Group_intersection, (Handle one, Handle other), (group_of(one), group_of(other)))
MAKES_GROUP(Group_difference, (Handle one, Handle other), (group_of(one), group_of(other)))

IMPORT(Group_translate_ranks, Handle from, int count, Address ranks, Handle to, Address results) {
  const int* guests = ints_at(ranks, count);
  int* given = scratch(0, count, sizeof(int));
  int* found = ints_at(results, count);
  for (int i = 0; i < count; ++i) given[i] = rank_of(guests[i]);
  const int code = MPI_Group_translate_ranks(group_of(from), count, given, group_of(to), found);
  for (int i = 0; i < count; ++i) found[i] = guest_rank(found[i]);
  return outcome(code);
}

FREES(Group_free, GROUP, group)
