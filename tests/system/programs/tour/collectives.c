#include "tour.h"

static int given[ROOM], got[ROOM], counts[16], offsets[16], evens[16];

static void refill(void) {
  fill(given, ROOM);
  fill(got, ROOM);
}

/* Shows what a collective leaves in `got`, and then what its immediate form does. */
#define BOTH(name, immediate_name, ...)          \
  do {                                           \
    MPI_Request request = MPI_REQUEST_NULL;      \
    refill();                                    \
    MPI_##name(__VA_ARGS__);                     \
    show(#name, got, 5 * ranks);                 \
    refill();                                    \
    MPI_##immediate_name(__VA_ARGS__, &request); \
    MPI_Wait(&request, MPI_STATUS_IGNORE);       \
    show(#immediate_name, got, 5 * ranks);       \
  } while (0)

static void moves(void) {
  const int root = ranks - 1;
  const int is_root = rank == root;
  void* roots = is_root ? got : NULL;
  BOTH(Barrier, Ibarrier, WORLD);
  BOTH(Bcast, Ibcast, got, 4, MPI_INT, root, WORLD);
  BOTH(Gather, Igather, given, 2, MPI_INT, roots, 2, is_root ? MPI_INT : MPI_DATATYPE_NULL, root,
       WORLD);
  BOTH(Gather, Igather, is_root ? MPI_IN_PLACE : given, 2, MPI_INT, roots, 2, MPI_INT, root, WORLD);
  BOTH(Gatherv, Igatherv, given, counts[rank], MPI_INT, roots, is_root ? counts : NULL, offsets,
       MPI_INT, root, WORLD);
  BOTH(Scatter, Iscatter, is_root ? given : NULL, 3, MPI_INT, got, 3, MPI_INT, root, WORLD);
  BOTH(Scatter, Iscatter, given, 3, MPI_INT, is_root ? MPI_IN_PLACE : got, 3, MPI_INT, root, WORLD);
  BOTH(Scatterv, Iscatterv, given, counts, offsets, MPI_INT, got, counts[rank], MPI_INT, root,
       WORLD);
  BOTH(Allgather, Iallgather, given, 2, MPI_INT, got, 2, MPI_INT, WORLD);
  BOTH(Allgather, Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, got, 2, MPI_INT, WORLD);
  BOTH(Allgatherv, Iallgatherv, given, counts[rank], MPI_INT, got, counts, offsets, MPI_INT, WORLD);
  BOTH(Alltoall, Ialltoall, given, 3, MPI_INT, got, 3, MPI_INT, WORLD);
  BOTH(Alltoallv, Ialltoallv, given, evens, offsets, MPI_INT, got + 1, evens, offsets, MPI_INT,
       WORLD);

  MPI_Datatype types[16];
  int bytes[16];
  for (int i = 0; i < ranks; ++i) {
    types[i] = (rank + i) % 2 == 0 ? MPI_INT : MPI_SHORT;
    bytes[i] = 4 * offsets[i];
  }
  BOTH(Alltoallw, Ialltoallw, given, evens, bytes, types, got, evens, bytes, types, WORLD);

  /* In place, MPICH 4.0's immediate form fails unless the types are alike. */
  MPI_Datatype others[16];
  for (int i = 0; i < ranks; ++i) others[i] = MPI_CHAR;
  BOTH(Alltoallw, Ialltoallw, MPI_IN_PLACE, NULL, NULL, NULL, got, evens, bytes, others, WORLD);

  /* Each keeps its own arrays while the other begins. */
  MPI_Request requests[2];
  refill();
  MPI_Ialltoallw(given, evens, bytes, types, got, evens, bytes, types, WORLD, &requests[0]);
  MPI_Ialltoallw(given, evens, bytes, others, got + 2, evens, bytes, others, WORLD, &requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  show("two at once", got, 5 * ranks);
}

/* And frees it. */
static void with_neighbours(MPI_Comm* comm, int is_grid) {
  MPI_Datatype types[16];
  MPI_Aint bytes[16];
  for (int i = 0; i < ranks; ++i) {
    types[i] = MPI_SHORT;
    bytes[i] = (MPI_Aint)4 * offsets[i];
  }
  BOTH(Neighbor_allgather, Ineighbor_allgather, given, 2, MPI_INT, got, 2, MPI_INT, *comm);
  BOTH(Neighbor_allgatherv, Ineighbor_allgatherv, given, 2, MPI_INT, got, evens, offsets, MPI_INT,
       *comm);
  BOTH(Neighbor_alltoall, Ineighbor_alltoall, given, 2, MPI_INT, got, 2, MPI_INT, *comm);
  BOTH(Neighbor_alltoallv, Ineighbor_alltoallv, given, evens, offsets, MPI_INT, got, evens, offsets,
       MPI_INT, *comm);
  /* MPICH 4.0 reads memory that it never set, if a rank has more sources than targets. */
  if (is_grid)
    BOTH(Neighbor_alltoallw, Ineighbor_alltoallw, given, evens, bytes, types, got, evens, bytes,
         types, *comm);
  MPI_Comm_free(comm);
}

static void on_each_topology(void) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Cart_create(WORLD, 1, &ranks, (int[]){0}, 0, &comm);
  with_neighbours(&comm, 1);

  /* A rank hears from those before it, and sends to those after. */
  int everybody[16];
  MPI_Comm graph = MPI_COMM_NULL;
  for (int i = 0; i < ranks; ++i) everybody[i] = i;
  MPI_Dist_graph_create_adjacent(WORLD, rank, everybody, everybody, ranks - rank - 1,
                                 everybody + rank + 1, everybody, MPI_INFO_NULL, 0, &graph);
  MPI_Comm_dup(graph, &comm);
  MPI_Comm_free(&graph);
  with_neighbours(&comm, 0);
}

static void reductions(MPI_Op op) {
  BOTH(Reduce, Ireduce, given, rank == 1 ? got : NULL, 4, MPI_INT, op, 1, WORLD);
  BOTH(Allreduce, Iallreduce, MPI_IN_PLACE, got, 4, MPI_INT, op, WORLD);
  BOTH(Scan, Iscan, given, got, 4, MPI_INT, op, WORLD);
  BOTH(Exscan, Iexscan, given, rank == 0 ? given + 8 : got, 4, MPI_INT, op, WORLD);
  BOTH(Reduce_scatter, Ireduce_scatter, given, got, counts, MPI_INT, op, WORLD);
  BOTH(Reduce_scatter_block, Ireduce_scatter_block, given, got, 2, MPI_INT, op, WORLD);
  MPI_Reduce_local(given, got, 4, MPI_INT, op);
  show("Reduce_local", got, 4);
}

/* NOLINTBEGIN(readability-non-const-parameter): it is MPI's signature. */
static MPI_Datatype expected;

static void keep_left(void* left, void* right, int* count, MPI_Datatype* type) {
  if (*type != expected) abort();
  memcpy(right, left, (size_t)*count * sizeof(int));
}

/* Of a type that has the second and the fourth of each four ints. */
static void add_odd(void* left, void* right, int* count, MPI_Datatype* type) {
  int size = 0;
  MPI_Type_size(*type, &size);
  for (int i = 1; i < size / 2 * *count; i += 2) ((int*)right)[i] += ((int*)left)[i];
}
/* NOLINTEND(readability-non-const-parameter) */

static void operators(void) {
  const MPI_Op all[] = {MPI_MAX, MPI_MIN, MPI_SUM,  MPI_PROD, MPI_LAND,   MPI_BAND,
                        MPI_LOR, MPI_BOR, MPI_LXOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};
  for (int i = 0; i < LENGTH(all); ++i) {
    refill();
    given[0] = rank % 2;
    MPI_Allreduce(given, got, 2, i < 10 ? MPI_INT : MPI_2INT, all[i], WORLD);
    show("an operator", got, 4);
  }
  for (int i = 0; i < 4; ++i) {
    long double value = 1.5L + rank;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_LONG_DOUBLE, all[i], WORLD);
    say("%d: a long double %.4Lf\n", rank, value);
  }
  /* The OSU benchmarks do both. */
  char letters[2] = {(char)rank, 'a'};
  MPI_Reduce(rank == 0 ? MPI_IN_PLACE : letters, letters, 1, MPI_CHAR, MPI_SUM, 0, WORLD);
  say("%d: chars %d %d\n", rank, letters[0], letters[1]);
  struct {
    long value;
    int place;
  } least[2] = {{-rank, rank}, {rank, rank}};
  long sums[2] = {-rank, 100000};
  MPI_Allreduce(MPI_IN_PLACE, least, 2, MPI_LONG_INT, MPI_MINLOC, WORLD);
  MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_LONG, MPI_SUM, WORLD);
  say("%d: longs %ld %d %ld %d %ld %ld\n", rank, least[0].value, least[0].place, least[1].value,
      least[1].place, sums[0], sums[1]);
}

static void own_operators(void) {
  MPI_Op op = MPI_OP_NULL;
  MPI_Datatype odd = MPI_DATATYPE_NULL;
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  int commutes = 1;
  MPI_Op_create(keep_left, 0, &op);
  MPI_Op_commutative(op, &commutes);
  expected = MPI_INT;
  reductions(op);
  expected = MPI_INT32_T;
  BOTH(Allreduce, Iallreduce, given, got, 2, MPI_INT32_T, op, WORLD);
  /* In a module these two are alike, and yet an operator is told which it has. */
  MPI_Request pending = MPI_REQUEST_NULL;
  long other = rank;
  MPI_Iallreduce(given, got, 2, MPI_INT32_T, op, WORLD, &pending);
  MPI_Allreduce(MPI_IN_PLACE, &other, 1, MPI_LONG, MPI_SUM, WORLD);
  MPI_Wait(&pending, MPI_STATUS_IGNORE);
  show("overlapped", got, 2);
  MPI_Op_free(&op);
  show("freed", (int[]){commutes, op == MPI_OP_NULL}, 2);

  MPI_Type_create_indexed_block(2, 1, (int[]){1, 3}, MPI_INT, &odd);
  MPI_Type_create_resized(odd, 0, 4 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  MPI_Op_create(add_odd, 1, &op);
  BOTH(Allreduce, Iallreduce, given, got, 3, spaced, op, WORLD);
  MPI_Iallreduce(given, got, 3, spaced, op, WORLD, &pending);
  MPI_Type_free(&spaced);
  MPI_Wait(&pending, MPI_STATUS_IGNORE);
  show("with its type freed", got, 12);
  MPI_Op_free(&op);
  MPI_Type_free(&odd);
}

void tour_collectives(void) {
  for (int i = 0; i < ranks; ++i) {
    counts[i] = i % 3;
    evens[i] = 2;
    offsets[i] = 4 * (ranks - 1 - i);
  }
  moves();
  on_each_topology();
  reductions(MPI_SUM);
  operators();
  own_operators();
}
