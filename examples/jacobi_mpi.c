/* Relaxes the temperature of a plate whose top edge is hot: jacobi_mpi [SIDE [SWEEPS]]. It is plain
 * MPI, and builds with mpicc or with fallow-mpicc. Each rank has a tile, and swaps its edges with
 * its four neighbours. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct Tile {
  MPI_Comm grid;
  int rows, columns; /* Without the halo. */
  int up, down, left, right;
  MPI_Datatype column;
} Tile;

static double* cell(const Tile* tile, double* values, int row, int column) {
  return &values[(size_t)row * (size_t)(tile->columns + 2) + (size_t)column];
}

static Tile make_tile(int side) {
  int ranks = 0;
  int shape[2] = {0, 0};
  int wraps[2] = {0, 0};
  int place[2];
  Tile tile;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Dims_create(ranks, 2, shape);
  MPI_Cart_create(MPI_COMM_WORLD, 2, shape, wraps, 0, &tile.grid);
  MPI_Cart_get(tile.grid, 2, shape, wraps, place);
  MPI_Cart_shift(tile.grid, 0, 1, &tile.up, &tile.down);
  MPI_Cart_shift(tile.grid, 1, 1, &tile.left, &tile.right);
  tile.rows = side * (place[0] + 1) / shape[0] - side * place[0] / shape[0];
  tile.columns = side * (place[1] + 1) / shape[1] - side * place[1] / shape[1];
  MPI_Type_vector(tile.rows, 1, tile.columns + 2, MPI_DOUBLE, &tile.column);
  MPI_Type_commit(&tile.column);
  return tile;
}

static void swap_edges(const Tile* tile, double* now) {
  const int rows = tile->rows;
  const int columns = tile->columns;
  MPI_Request requests[8];
  MPI_Irecv(cell(tile, now, 0, 1), columns, MPI_DOUBLE, tile->up, 0, tile->grid, &requests[0]);
  MPI_Irecv(cell(tile, now, rows + 1, 1), columns, MPI_DOUBLE, tile->down, 0, tile->grid,
            &requests[1]);
  MPI_Irecv(cell(tile, now, 1, 0), 1, tile->column, tile->left, 0, tile->grid, &requests[2]);
  MPI_Irecv(cell(tile, now, 1, columns + 1), 1, tile->column, tile->right, 0, tile->grid,
            &requests[3]);
  MPI_Isend(cell(tile, now, 1, 1), columns, MPI_DOUBLE, tile->up, 0, tile->grid, &requests[4]);
  MPI_Isend(cell(tile, now, rows, 1), columns, MPI_DOUBLE, tile->down, 0, tile->grid, &requests[5]);
  MPI_Isend(cell(tile, now, 1, 1), 1, tile->column, tile->left, 0, tile->grid, &requests[6]);
  MPI_Isend(cell(tile, now, 1, columns), 1, tile->column, tile->right, 0, tile->grid, &requests[7]);
  MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);
}

/* Adds up the tile's heat in sums[0], and how much that has changed in sums[1]. */
static void sweep(const Tile* tile, double* now, double* next, double sums[2]) {
  for (int row = 1; row <= tile->rows; ++row) {
    for (int column = 1; column <= tile->columns; ++column) {
      const double value = (*cell(tile, now, row - 1, column) + *cell(tile, now, row + 1, column) +
                            *cell(tile, now, row, column - 1) + *cell(tile, now, row, column + 1)) /
                           4;
      sums[0] += value;
      sums[1] += fabs(value - *cell(tile, now, row, column));
      *cell(tile, next, row, column) = value;
    }
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const int side = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 200;
  const int sweeps = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 500;
  if (side < 16 || side > 10000) {
    (void)fputs("jacobi_mpi: give a side from 16 to 10000\n", stderr);
    return MPI_Abort(MPI_COMM_WORLD, 2);
  }
  Tile tile = make_tile(side);
  const size_t count = (size_t)(tile.rows + 2) * (size_t)(tile.columns + 2);
  double* both = calloc(2 * count, sizeof(double));
  if (both == NULL) return MPI_Abort(MPI_COMM_WORLD, 1);
  for (int column = 1; column <= tile.columns && tile.up == MPI_PROC_NULL; ++column)
    *cell(&tile, both, 0, column) = *cell(&tile, both + count, 0, column) = 100;

  int rank = 0;
  MPI_Comm_rank(tile.grid, &rank);
  for (int done = 1; done <= sweeps; ++done) {
    double* now = done % 2 == 1 ? both : both + count;
    double sums[2] = {0, 0};
    swap_edges(&tile, now);
    sweep(&tile, now, now == both ? both + count : both, sums);
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_DOUBLE, MPI_SUM, tile.grid);
    if (rank == 0 && (done % 100 == 0 || done == sweeps))
      printf("sweep %d: the mean is %.15g, and the change %.15g\n", done, sums[0] / side / side,
             sums[1]);
  }
  free(both);
  MPI_Type_free(&tile.column);
  MPI_Comm_free(&tile.grid);
  return MPI_Finalize();
}
