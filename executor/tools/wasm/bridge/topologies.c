/* Cartesian grids and distributed graphs. */
#include "bridge.h"

enum { GUEST_CART = 1, GUEST_DIST_GRAPH = 3, GUEST_UNWEIGHTED = 4, GUEST_WEIGHTS_EMPTY = 8 };

static int guest_topology(int topology) {
  if (topology == MPI_DIST_GRAPH) return GUEST_DIST_GRAPH;
  return topology == MPI_CART ? GUEST_CART : GUEST_UNDEFINED;
}

TELLS(Topo_test, (Handle comm), (comm_of(comm)), guest_topology)

/* Grids. */

static int* coordinates_at(Address address, Handle comm) {
  int dimensions = 0;
  MPI_Cartdim_get(comm_of(comm), &dimensions);
  return ints_at(address, dimensions);
}

PASS(Dims_create, (int ranks, int count, Address sizes), (ranks, count, ints_at(sizes, count)))
PASS(Cartdim_get, (Handle comm, Address result), (comm_of(comm), int_at(result)))
PASS(Cart_get, (Handle comm, int count, Address sizes, Address wraps, Address place),
     (comm_of(comm), count, ints_at(sizes, count), ints_at(wraps, count), ints_at(place, count)))
PASS(Cart_coords, (Handle comm, int rank, int count, Address place),
     (comm_of(comm), rank, count, ints_at(place, count)))
TELLS(Cart_rank, (Handle comm, Address place), (comm_of(comm), coordinates_at(place, comm)),
      guest_rank)
MAKES_COMM(Cart_create, (Handle comm, int count, Address sizes, Address wraps, int reorders),
           (comm_of(comm), count, ints_at(sizes, count), ints_at(wraps, count), reorders))
MAKES_COMM(Cart_sub, (Handle comm, Address kept), (comm_of(comm), coordinates_at(kept, comm)))

IMPORT(Cart_shift, Handle comm, int dimension, int distance, Address source, Address target) {
  int ranks[2] = {0};
  const int code = MPI_Cart_shift(comm_of(comm), dimension, distance, &ranks[0], &ranks[1]);
  *int_at(source) = guest_rank(ranks[0]);
  return give(code, guest_rank(ranks[1]), target);
}

/* Graphs. */

static int* weights_at(Address address, int64_t count) {
  if (address == GUEST_UNWEIGHTED) return MPI_UNWEIGHTED;
  return address == GUEST_WEIGHTS_EMPTY ? MPI_WEIGHTS_EMPTY : ints_at(address, count);
}

/* The parameters for a rank's edges in one direction, and what MPI is given for them. */
#define EDGES(name) int name##_count, Address name##_ranks, Address name##_weights
#define WEIGHED(name) \
  name##_count, ints_at(name##_ranks, name##_count), weights_at(name##_weights, name##_count)

MAKES_COMM(Dist_graph_create,
           (Handle comm, int count, Address sources, Address degrees, Address targets,
            Address weights, Handle info, int reorders),
           (comm_of(comm), count, ints_at(sources, count), ints_at(degrees, count),
            ints_at(targets, sum_of(degrees, count)), weights_at(weights, sum_of(degrees, count)),
            info_of(info), reorders))
MAKES_COMM(Dist_graph_create_adjacent,
           (Handle comm, EDGES(in), EDGES(out), Handle info, int reorders),
           (comm_of(comm), WEIGHED(in), WEIGHED(out), info_of(info), reorders))
PASS(Dist_graph_neighbors_count,
     (Handle comm, Address sources, Address targets, Address has_weights),
     (comm_of(comm), int_at(sources), int_at(targets), int_at(has_weights)))
PASS(Dist_graph_neighbors, (Handle comm, EDGES(in), EDGES(out)),
     (comm_of(comm), WEIGHED(in), WEIGHED(out)))
