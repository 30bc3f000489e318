/* The collectives. An argument that MPI ignores on this rank may be anything, and is not looked at.
 */
#include "bridge.h"

static bool is_root(int root, Handle comm) { return slot_of(COMM, comm)->rank == root; }

static int neighbours_of(Handle comm) { return 2 * dimensions_of(comm); }

static void* blocks_at(bool is_used, Address address, int64_t count, Handle type) {
  if (address == GUEST_IN_PLACE) return MPI_IN_PLACE;
  return is_used ? elements_at(address, count, type) : NULL;
}

static MPI_Datatype type_if(bool is_used, Address address, Handle type) {
  return is_used && address != GUEST_IN_PLACE ? type_of(type) : MPI_DATATYPE_NULL;
}

static int* ints_if(bool is_used, Address address, Address ints, int count) {
  return is_used && address != GUEST_IN_PLACE ? ints_at(ints, count) : NULL;
}

static void* spread_at(bool is_used, int blocks, Address address, Address counts, Address offsets,
                       Handle type) {
  for (int i = 0; i < blocks && is_used && address != GUEST_IN_PLACE; ++i) {
    const Slot* each = slot_of(TYPE, type);
    check_elements(address + (__int128)ints_at(offsets, blocks)[i] * each->extent,
                   ints_at(counts, blocks)[i], each);
  }
  return blocks_at(is_used, address, 0, type);
}

/* The parameters of a buffer called `name`, and what MPI is given for them. It has `blocks` blocks
 * of one size; or, as a vector, each of its own. */
#define BUFFER(name) Address name, int name##_count, Handle name##_type
#define BLOCKS(is_used, blocks, name)                                                    \
  blocks_at(is_used, name, (int64_t)(blocks) * name##_count, name##_type), name##_count, \
      type_if(is_used, name, name##_type)
#define VECTOR(name) Address name, Address name##_counts, Address name##_offsets, Handle name##_type
#define SPREAD(is_used, blocks, name)                                           \
  spread_at(is_used, blocks, name, name##_counts, name##_offsets, name##_type), \
      ints_if(is_used, name, name##_counts, blocks),                            \
      ints_if(is_used, name, name##_offsets, blocks), type_if(is_used, name, name##_type)

PASS_BOTH(Barrier, Ibarrier, (Handle comm), (comm_of(comm)))
PASS_BOTH(Bcast, Ibcast, (BUFFER(data), int root, Handle comm),
          (DATA(data, data_count, data_type), root, comm_of(comm)))
PASS_BOTH(Gather, Igather, (BUFFER(in), BUFFER(out), int root, Handle comm),
          (BLOCKS(true, 1, in), BLOCKS(is_root(root, comm), ranks_of(comm), out), root,
           comm_of(comm)))
PASS_BOTH(Gatherv, Igatherv, (BUFFER(in), VECTOR(out), int root, Handle comm),
          (BLOCKS(true, 1, in), SPREAD(is_root(root, comm), ranks_of(comm), out), root,
           comm_of(comm)))
PASS_BOTH(Scatter, Iscatter, (BUFFER(in), BUFFER(out), int root, Handle comm),
          (BLOCKS(is_root(root, comm), ranks_of(comm), in), BLOCKS(true, 1, out), root,
           comm_of(comm)))
PASS_BOTH(Scatterv, Iscatterv, (VECTOR(in), BUFFER(out), int root, Handle comm),
          (SPREAD(is_root(root, comm), ranks_of(comm), in), BLOCKS(true, 1, out), root,
           comm_of(comm)))

/* The four between a rank and each of its `peers`. */
#define WITH_EACH(prefix, immediate_prefix, peers)                                                \
  PASS_BOTH(prefix##llgather, immediate_prefix##llgather, (BUFFER(in), BUFFER(out), Handle comm), \
            (BLOCKS(true, 1, in), BLOCKS(true, peers(comm), out), comm_of(comm)))                 \
  PASS_BOTH(prefix##llgatherv, immediate_prefix##llgatherv,                                       \
            (BUFFER(in), VECTOR(out), Handle comm),                                               \
            (BLOCKS(true, 1, in), SPREAD(true, peers(comm), out), comm_of(comm)))                 \
  PASS_BOTH(prefix##lltoall, immediate_prefix##lltoall, (BUFFER(in), BUFFER(out), Handle comm),   \
            (BLOCKS(true, peers(comm), in), BLOCKS(true, peers(comm), out), comm_of(comm)))       \
  PASS_BOTH(prefix##lltoallv, immediate_prefix##lltoallv, (VECTOR(in), VECTOR(out), Handle comm), \
            (SPREAD(true, peers(comm), in), SPREAD(true, peers(comm), out), comm_of(comm)))

WITH_EACH(A, Ia, ranks_of)
WITH_EACH(Neighbor_a, Ineighbor_a, neighbours_of)

static void* mixed_at(int blocks, Address address, Address counts, Address offsets, Address types) {
  if (address == GUEST_IN_PLACE) return MPI_IN_PLACE;
  for (int i = 0; i < blocks; ++i) {
    check_elements((int64_t)address + ints_at(offsets, blocks)[i], ints_at(counts, blocks)[i],
                   slot_of(TYPE, ints_at(types, blocks)[i]));
  }
  return bytes_at(address, 0);
}

#define MIXED(which, name)                                                     \
  mixed_at(ranks_of(comm), name, name##_counts, name##_offsets, name##_types), \
      ints_if(true, name, name##_counts, ranks_of(comm)),                      \
      ints_if(true, name, name##_offsets, ranks_of(comm)),                     \
      types_at(which, name##_types, (name) == GUEST_IN_PLACE ? 0 : ranks_of(comm))

PASS(Alltoallw,
     (Address in, Address in_counts, Address in_offsets, Address in_types, Address out,
      Address out_counts, Address out_offsets, Address out_types, Handle comm),
     (MIXED(0, in), MIXED(1, out), comm_of(comm)))

/* Reductions. */

#define REDUCTION Address in, Address out, int count, Handle type, Handle op
#define REDUCED(has_result)                                                     \
  blocks_at(true, in, count, type),                                             \
      blocks_at((has_result) || in == GUEST_IN_PLACE, out, count, type), count, \
      type_for(op, type), op_for(op, type)

PASS(Reduce_local, (REDUCTION), (REDUCED(true)))
PASS_BOTH(Reduce, Ireduce, (REDUCTION, int root, Handle comm),
          (REDUCED(is_root(root, comm)), root, comm_of(comm)))
PASS_BOTH(Allreduce, Iallreduce, (REDUCTION, Handle comm), (REDUCED(true), comm_of(comm)))
PASS_BOTH(Scan, Iscan, (REDUCTION, Handle comm), (REDUCED(true), comm_of(comm)))
PASS_BOTH(Exscan, Iexscan, (REDUCTION, Handle comm), (REDUCED(true), comm_of(comm)))

static int64_t sum_of(Address counts, int blocks) {
  int64_t sum = 0;
  for (int i = 0; i < blocks; ++i) sum += ints_at(counts, blocks)[i];
  return sum;
}

/* In place, `out` starts with all of the values. */
#define SCATTERED(all, own) \
  blocks_at(true, in, all, type), elements_at(out, in == GUEST_IN_PLACE ? (all) : (own), type)

PASS_BOTH(Reduce_scatter_block, Ireduce_scatter_block, (REDUCTION, Handle comm),
          (SCATTERED((int64_t)ranks_of(comm) * count, count), count, type_for(op, type),
           op_for(op, type), comm_of(comm)))
PASS_BOTH(Reduce_scatter, Ireduce_scatter,
          (Address in, Address out, Address counts, Handle type, Handle op, Handle comm),
          (SCATTERED(sum_of(counts, ranks_of(comm)),
                     ints_at(counts, ranks_of(comm))[slot_of(COMM, comm)->rank]),
           ints_at(counts, ranks_of(comm)), type_for(op, type), op_for(op, type), comm_of(comm)))
