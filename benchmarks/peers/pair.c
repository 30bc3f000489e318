/* Two ranks, which are built both natively and as a module. For each line "ping-pong BYTES" or
 * "allreduce BYTES", rank 0 answers "took NANOSECONDS": the median of some short batches. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_BYTES = 16 << 20, BATCHES = 9, ORDER_TAG = 1 };

typedef struct Order {
  int is_allreduce;
  int bytes; /* 0 is the end. */
} Order;

static double *ours, *theirs;
static int rank;

static Order next_order(void) {
  Order order = {0, 0};
  char line[64];
  if (rank == 0) {
    if (fgets(line, sizeof line, stdin) && strchr(line, ' '))
      order = (Order){line[0] == 'a', (int)strtol(strchr(line, ' '), NULL, 10)};
    MPI_Send(&order, sizeof order, MPI_BYTE, 1, ORDER_TAG, MPI_COMM_WORLD);
    return order;
  }
  /* MPI_Recv would spin, on a core that the other job has meanwhile. */
  for (int has_come = 0; !has_come; usleep(has_come ? 0 : 2000))
    MPI_Iprobe(0, ORDER_TAG, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE);
  MPI_Recv(&order, sizeof order, MPI_BYTE, 0, ORDER_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return order;
}

static void once(Order order) {
  const int count = order.bytes / (int)sizeof(double);
  MPI_Status status;
  if (order.is_allreduce) {
    MPI_Allreduce(ours, theirs, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return;
  }
  if (rank == 1) MPI_Recv(theirs, count, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &status);
  MPI_Send(ours, count, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
  if (rank == 0) MPI_Recv(theirs, count, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, &status);
}

static int by_size(const void* one, const void* other) {
  return (*(const double*)one > *(const double*)other) -
         (*(const double*)one < *(const double*)other);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  ours = aligned_alloc(4096, MOST_BYTES);
  theirs = aligned_alloc(4096, MOST_BYTES);
  for (size_t i = 0; i < MOST_BYTES / sizeof(double); ++i) ours[i] = theirs[i] = rank + 1;
  for (Order order = next_order(); order.bytes > 0 && order.bytes <= MOST_BYTES;
       order = next_order()) {
    const int repeats = 1 + (1 << 20) / (order.bytes + 4096);
    double* last = &theirs[order.bytes / (int)sizeof(double) - 1];
    double times[BATCHES];
    *last = 0;
    for (int batch = 0; batch < BATCHES; ++batch) {
      const double began = MPI_Wtime();
      for (int i = 0; i < repeats; ++i) once(order);
      times[batch] = (MPI_Wtime() - began) * 1e9 / repeats;
    }
    if (*last != (order.is_allreduce ? 3 : 2 - rank)) MPI_Abort(MPI_COMM_WORLD, 1);
    qsort(times, BATCHES, sizeof times[0], by_size);
    if (rank == 0 && printf("took %f\n", times[BATCHES / 2]) > 0) (void)fflush(stdout);
  }
  return MPI_Finalize();
}
