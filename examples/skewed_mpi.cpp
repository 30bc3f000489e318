// Each MPI rank has a band of the Mandelbrot set, and the middle bands are far more work than the
// rest. The ranks share one lease, so its workers go to whichever still have rows to do.
//
//   fallow local -- mpirun -n 4 skewed_mpi [WORKERS [SIZE]]      (at a site, mpirun or srun alone)
#include <mpi.h>

#include <array>
#include <fallow/client.hpp>
#include <iostream>

namespace {

long iterations_of_row(int row, int size) {
  const double ci = 3.0 * row / size - 1.5;
  long total = 0;
  for (int column = 0; column < size; ++column) {
    const double cr = 3.0 * column / size - 2.25;
    double re = 0;
    double im = 0;
    for (int step = 0; step < 4000 && re * re + im * im <= 4; ++step, ++total)
      im = 2 * std::exchange(re, re * re - im * im + cr) * im + ci;
  }
  return total;
}

/// Rank 0 takes the lease, and the others join it.
fallow::Lease share_lease(int rank, int workers) {
  const fallow::Client client;
  std::optional<fallow::Lease> own;
  if (rank == 0) own = client.lease({.workers = workers, .min_workers = 1, .shared = true});
  std::string token = own ? own->token() : "";
  int length = static_cast<int>(token.size());
  MPI_Bcast(&length, 1, MPI_INT, 0, MPI_COMM_WORLD);
  token.resize(static_cast<std::size_t>(length));
  MPI_Bcast(token.data(), length, MPI_CHAR, 0, MPI_COMM_WORLD);
  return own ? std::move(*own) : client.join(token);
}

/// The iterations of these rows, and how many rows the workers did.
std::array<long, 2> do_rows(const fallow::Lease& lease, int first, int last, int size) {
  long total = 0;
  std::vector<fallow::Future<long>> offloaded;
  for (int row = first; row < last; ++row) {
    if (auto call = lease.try_submit(iterations_of_row, row, size)) {
      offloaded.push_back(std::move(*call));
    } else {
      total += iterations_of_row(row, size);  // No worker is free, and this core is.
    }
  }
  for (const auto& call : offloaded) total += call.get();
  return {total, static_cast<long>(offloaded.size())};
}

}  // namespace

int main(int argc, char** argv) {
  fallow::serve_if_worker();  // Before MPI_Init: a worker is no rank.
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    const int size = argc > 2 ? std::stoi(argv[2]) : 1000;
    const fallow::Lease lease = share_lease(rank, argc > 1 ? std::stoi(argv[1]) : 4);
    const auto own = do_rows(lease, size * rank / ranks, size * (rank + 1) / ranks, size);

    // This also keeps rank 0 from releasing the lease while others use it.
    std::vector<std::array<long, 2>> all(static_cast<std::size_t>(ranks));
    MPI_Gather(own.data(), 2, MPI_LONG, all.data(), 2, MPI_LONG, 0, MPI_COMM_WORLD);
    long total = 0;
    for (std::size_t i = 0; rank == 0 && i < all.size(); ++i) {
      std::cout << "rank " << i << ": " << all[i][0] << " iterations, " << all[i][1]
                << " rows offloaded\n";
      total += all[i][0];
    }
    if (rank == 0) std::cout << "total: " << total << '\n';
  } catch (const std::exception& error) {
    std::cerr << "skewed_mpi: " << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
