/* An MPI program whose last rank does what the argument names, while the others wait for it. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef __wasm__
#define END ((char*)(__builtin_wasm_memory_size(0) * 65536))
#else
#define END end_of_memory
extern char* end_of_memory; /* For the linter. */
#endif

static const char* wanted;
static int ranks;

static int is(const char* name) { return strcmp(wanted, name) == 0; }

static void trap(void* in, void* out, int* count, MPI_Datatype* type) { /* NOLINT */
  (void)in, (void)out, (void)count, (void)type;
  __builtin_trap();
}

static MPI_Comm graph_of(int sources, int targets) {
  const int zeros[2] = {0};
  MPI_Comm graph = MPI_COMM_NULL;
  MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, sources, zeros, zeros, targets, zeros, zeros,
                                 MPI_INFO_NULL, 0, &graph);
  return graph;
}

static void misuse_buffers(void) {
  int small[4] = {0};
  MPI_Comm self = MPI_COMM_SELF;
  MPI_Datatype far = MPI_DATATYPE_NULL;
  MPI_Type_create_hvector(2, 1, -0x7000000, MPI_INT, &far);
  MPI_Type_commit(&far);
  if (is("the very end"))
    MPI_Sendrecv(END - 16, 4, MPI_INT, 0, 0, small, 4, MPI_INT, 0, 0, self, MPI_STATUS_IGNORE);
  if (is("send")) MPI_Send(END - 15, 4, MPI_INT, 0, 0, self);
  if (is("count")) MPI_Recv(small, INT32_MAX, MPI_DOUBLE, 0, 0, self, MPI_STATUS_IGNORE);
  if (is("stride")) MPI_Bcast(small, 1, far, 0, self);
  if (is("blocks")) MPI_Allgather(small, 1, MPI_INT, END - 4, 1, MPI_INT, MPI_COMM_WORLD);
  if (is("offset"))
    MPI_Gatherv(small, 1, MPI_INT, small, (int[]){1}, (int[]){1 << 28}, MPI_INT, 0, self);
  if (is("reduce")) MPI_Allreduce(MPI_IN_PLACE, END - 8, 2, MPI_DOUBLE, MPI_SUM, self);
  if (is("result")) MPI_Comm_rank(self, (int*)END);
  if (is("edges"))
    MPI_Dist_graph_create(self, 1, small, (int[]){2}, (int*)END - 1, small, MPI_INFO_NULL, 0,
                          &self);
  /* Two sources, or two targets, and room for one. */
  if (is("sources")) MPI_Neighbor_alltoall(small, 1, MPI_INT, END - 4, 1, MPI_INT, graph_of(2, 0));
  if (is("targets"))
    MPI_Neighbor_alltoallw(END - 4, (int[]){1, 1}, (MPI_Aint[]){0, 4},
                           (MPI_Datatype[]){MPI_INT, MPI_INT}, small, NULL, NULL, NULL,
                           graph_of(0, 2));
  if (is("pack")) MPI_Pack(small, 4, MPI_INT, END - 8, 8, &(int){0}, self);
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Op op = MPI_OP_NULL;
  wanted = argv[argc - 1];
  if (is("early")) MPI_Barrier(MPI_COMM_WORLD);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (rank == ranks - 1) {
    misuse_buffers();
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm stale = comm;
    MPI_Comm_free(&comm);
    MPI_Op_create(trap, 1, &op);
    if (is("stale")) MPI_Barrier(stale);
    if (is("operator")) MPI_Reduce_local(&rank, &ranks, 1, MPI_INT, op);
    if (is("store")) *(volatile char*)END = 1;
    if (is("abort") && puts("first") >= 0 && printf("the reason") > 0) MPI_Abort(MPI_COMM_WORLD, 7);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  puts("unharmed");
  return is("status") ? 5 : 0;
}
