#include "tour.h"

static int likeness_of(int result) {
  const int all[] = {MPI_IDENT, MPI_CONGRUENT, MPI_SIMILAR, MPI_UNEQUAL};
  int index = 0;
  while (index < LENGTH(all) && all[index] != result) ++index;
  return index;
}

/* And frees it. */
static void show_comm(const char* what, MPI_Comm* comm) {
  int facts[6] = {0};
  if (*comm != MPI_COMM_NULL) {
    MPI_Comm_rank(*comm, &facts[0]);
    MPI_Comm_size(*comm, &facts[1]);
    MPI_Allreduce(&rank, &facts[2], 1, MPI_INT, MPI_SUM, *comm);
    MPI_Comm_compare(*comm, WORLD, &facts[3]);
    facts[3] = likeness_of(facts[3]);
    MPI_Comm_test_inter(*comm, &facts[4]);
    MPI_Comm_free(comm);
    facts[5] = *comm == MPI_COMM_NULL;
  }
  show(what, facts, LENGTH(facts));
}

/* And frees it. */
static void show_group(const char* what, MPI_Group* group, MPI_Group everybody) {
  int facts[8] = {*group == MPI_GROUP_EMPTY};
  MPI_Group_size(*group, &facts[1]);
  MPI_Group_rank(*group, &facts[2]);
  MPI_Group_compare(*group, everybody, &facts[3]);
  facts[3] = likeness_of(facts[3]);
  if (facts[1] > 0)
    MPI_Group_translate_ranks(everybody, 4, (int[]){0, 1, 2, MPI_PROC_NULL}, *group, &facts[4]);
  for (int i = 0; i < LENGTH(facts); ++i) facts[i] = plain(facts[i]);
  MPI_Group_free(group);
  show(what, facts, LENGTH(facts));
}

static void groups(void) {
  MPI_Group everybody;
  MPI_Group two;
  MPI_Group evens;
  MPI_Group made;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_group(WORLD, &everybody);
  MPI_Group_incl(everybody, 2, (int[]){2, 1}, &two);
  MPI_Group_range_incl(everybody, 1, (int[][3]){{0, ranks - 1, 2}}, &evens);
  MPI_Group_excl(everybody, 1, (int[]){1}, &made);
  show_group("excl", &made, everybody);
  MPI_Group_range_excl(everybody, 1, (int[][3]){{0, 1, 1}}, &made);
  show_group("range_excl", &made, everybody);
  MPI_Group_union(two, evens, &made);
  show_group("union", &made, everybody);
  MPI_Group_intersection(two, evens, &made);
  show_group("intersection", &made, everybody);
  MPI_Group_difference(two, everybody, &made);
  show_group("difference", &made, everybody);

  MPI_Comm_create(WORLD, two, &comm);
  show_comm("create", &comm);
  if (rank % 2 == 0) MPI_Comm_create_group(WORLD, evens, 5, &comm);
  show_comm("create_group", &comm);
  show_group("incl", &two, everybody);
  show_group("range_incl", &evens, everybody);
  MPI_Group_free(&everybody);
}

static void grids(void) {
  int shape[2] = {0, 0};
  int facts[16] = {0};
  MPI_Comm grid = MPI_COMM_NULL;
  MPI_Comm row = MPI_COMM_NULL;
  MPI_Dims_create(ranks, 2, shape);
  MPI_Cart_create(WORLD, 2, shape, (int[]){0, 1}, 0, &grid);
  MPI_Cartdim_get(grid, &facts[0]);
  MPI_Cart_get(grid, 2, &facts[1], &facts[3], &facts[5]);
  MPI_Cart_coords(grid, ranks - 1, 2, &facts[7]);
  MPI_Cart_rank(grid, (int[]){1, -1}, &facts[9]);
  MPI_Cart_shift(grid, 0, 1, &facts[10], &facts[11]);
  MPI_Cart_shift(grid, 1, 1, &facts[12], &facts[13]);
  MPI_Topo_test(grid, &facts[14]);
  MPI_Topo_test(WORLD, &facts[15]);
  facts[14] = facts[14] == MPI_CART;
  for (int i = 0; i < LENGTH(facts); ++i) facts[i] = plain(facts[i]);
  show("grid", facts, LENGTH(facts));
  MPI_Cart_sub(grid, (int[]){0, 1}, &row);
  show_comm("row", &row);
  show_comm("grid", &grid);
}

/* GCC must not see that Open MPI's are small numbers, or it takes them for empty arrays. */
static int* volatile unweighted;
static int* volatile no_weights;

/* And frees it. A rank has at most one edge each way. */
static void show_graph(const char* what, MPI_Comm* graph) {
  int facts[8] = {0};
  MPI_Dist_graph_neighbors_count(*graph, &facts[0], &facts[1], &facts[2]);
  MPI_Dist_graph_neighbors(*graph, facts[0], &facts[3], facts[2] ? &facts[4] : unweighted, facts[1],
                           &facts[5], facts[2] ? &facts[6] : unweighted);
  MPI_Topo_test(*graph, &facts[7]);
  facts[7] = facts[7] == MPI_DIST_GRAPH;
  show(what, facts, LENGTH(facts));
  show_comm(what, graph);
}

static void graphs(void) {
  MPI_Comm graph = MPI_COMM_NULL;
  unweighted = MPI_UNWEIGHTED;
  no_weights = MPI_WEIGHTS_EMPTY;
  MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, unweighted, 1, &next, unweighted,
                                 MPI_INFO_NULL, 0, &graph);
  show_graph("ring", &graph);
  MPI_Dist_graph_create(WORLD, rank == 0 ? 2 : 0, (int[]){2, 0}, (int[]){1, 1}, (int[]){1, 2},
                        rank == 0 ? (int[]){21, 2} : no_weights, MPI_INFO_NULL, 0, &graph);
  show_graph("path", &graph);
}

void tour_communicators(void) {
  MPI_Comm comm = MPI_COMM_NULL;
  char name[MPI_MAX_OBJECT_NAME];
  int length = 0;
  const int* most = NULL;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_name(comm, "a copy");
  MPI_Comm_get_name(comm, name, &length);
  show_comm(name, &comm);
  MPI_Comm_get_name(MPI_COMM_SELF, name, &length);
  MPI_Comm_get_attr(WORLD, MPI_TAG_UB, (void*)&most, &length);
  show(name, most, length);
  MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : rank % 2, -rank, &comm);
  show_comm("split", &comm);
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &comm);
  show_comm("split_type", &comm);
  groups();
  grids();
  graphs();
}
