/* The collectives. An argument that MPI ignores on this rank may be anything, and is not looked at.
 */
#include "bridge.h"

static bool is_root(int root, Handle comm) { return slot_of(COMM, comm)->rank == root; }

static int sources_of(Handle comm) { return slot_of(COMM, comm)->sources; }
static int targets_of(Handle comm) { return slot_of(COMM, comm)->targets; }

static void* blocks_at(bool is_used, Address address, int64_t count, Handle type) {
  if (address == GUEST_IN_PLACE) return MPI_IN_PLACE;
  return (int)is_used ? elements_at(address, count, type) : NULL;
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

/* The four in which a rank sends to each of its `targets`, and hears from each of its `sources`. */
#define WITH_EACH(prefix, immediate_prefix, targets, sources)                                     \
  PASS_BOTH(prefix##llgather, immediate_prefix##llgather, (BUFFER(in), BUFFER(out), Handle comm), \
            (BLOCKS(true, 1, in), BLOCKS(true, sources(comm), out), comm_of(comm)))               \
  PASS_BOTH(prefix##llgatherv, immediate_prefix##llgatherv,                                       \
            (BUFFER(in), VECTOR(out), Handle comm),                                               \
            (BLOCKS(true, 1, in), SPREAD(true, sources(comm), out), comm_of(comm)))               \
  PASS_BOTH(prefix##lltoall, immediate_prefix##lltoall, (BUFFER(in), BUFFER(out), Handle comm),   \
            (BLOCKS(true, targets(comm), in), BLOCKS(true, sources(comm), out), comm_of(comm)))   \
  PASS_BOTH(prefix##lltoallv, immediate_prefix##lltoallv, (VECTOR(in), VECTOR(out), Handle comm), \
            (SPREAD(true, targets(comm), in), SPREAD(true, sources(comm), out), comm_of(comm)))

WITH_EACH(A, Ia, ranks_of, ranks_of)
WITH_EACH(Neighbor_a, Ineighbor_a, targets_of, sources_of)

/* A buffer whose blocks each have their own type. */
typedef struct Mixture {
  void* data;
  const int* counts;
  const int* offsets;
  MPI_Aint* wide_offsets;
  MPI_Datatype* types;
} Mixture;

/* `room` has two addresses for each block. */
static Mixture mixture_at(MPI_Aint* room, int blocks, Address address, Address counts,
                          Address offsets, Address types) {
  _Static_assert(sizeof(MPI_Datatype) <= sizeof(MPI_Aint), "this MPI's datatype is too large");
  if (address == GUEST_IN_PLACE) return (Mixture){.data = MPI_IN_PLACE};
  const Mixture mixture = {bytes_at(address, 0), ints_at(counts, blocks), ints_at(offsets, blocks),
                           room, (MPI_Datatype*)(room + blocks)};
  for (int i = 0; i < blocks; ++i) {
    const Slot* type = slot_of(TYPE, ints_at(types, blocks)[i]);
    check_elements((int64_t)address + mixture.offsets[i], mixture.counts[i], type);
    room[i] = mixture.offsets[i];
    mixture.types[i] = type->type;
  }
  return mixture;
}

#define MIXTURE(name) \
  Address name, Address name##_counts, Address name##_offsets, Address name##_types
#define MIXED(mixture, offsets) (mixture).data, (mixture).counts, (mixture).offsets, (mixture).types
#define MIX(room, targets, sources)                                                    \
  const Mixture sent = mixture_at(room, targets, in, in_counts, in_offsets, in_types); \
  const Mixture got =                                                                  \
      mixture_at((room) + 2 * (size_t)(targets), sources, out, out_counts, out_offsets, out_types)

/* MPI may read the arrays until an immediate call's request ends. */
#define WITH_EACH_MIXED(name, immediate_name, targets, sources, offsets)                       \
  IMPORT(name, MIXTURE(in), MIXTURE(out), Handle comm) {                                       \
    MPI_Aint* room = scratch(0, targets(comm) + sources(comm), 2 * sizeof *room);              \
    MIX(room, targets(comm), sources(comm));                                                   \
    return outcome(MPI_##name(MIXED(sent, offsets), MIXED(got, offsets), comm_of(comm)));      \
  }                                                                                            \
  IMPORT(immediate_name, MIXTURE(in), MIXTURE(out), Handle comm, Address request) {            \
    MPI_Aint* room =                                                                           \
        resized(NULL, (2 * (size_t)(targets(comm) + sources(comm)) + 1) * sizeof *room);       \
    MIX(room, targets(comm), sources(comm));                                                   \
    MPI_Request* begun = new_request(request);                                                 \
    slot_of(REQUEST, *int_at(request))->kept = room;                                           \
    return give_request(                                                                       \
        MPI_##immediate_name(MIXED(sent, offsets), MIXED(got, offsets), comm_of(comm), begun), \
        request);                                                                              \
  }

WITH_EACH_MIXED(Alltoallw, Ialltoallw, ranks_of, ranks_of, offsets)
WITH_EACH_MIXED(Neighbor_alltoallw, Ineighbor_alltoallw, targets_of, sources_of, wide_offsets)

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
