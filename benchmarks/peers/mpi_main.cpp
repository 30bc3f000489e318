// MPI's side of fallow-bench, which starts two ranks: fallow-bench-mpi CPU CPU.
// Rank 0 reads a Drill as "KIND BYTES SAMPLES GROUP", and answers "run SAMPLE...".
#include <mpi.h>

#include <iostream>
#include <thread>

#include "benchmarks/measure/ranks.hpp"
#include "common/base/affinity.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

constexpr int kOrderTag = 1;

struct MpiRanks {
  int other;

  void send(ByteView bytes) const {
    MPI_Send(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, other, 0, MPI_COMM_WORLD);
  }
  void receive(ByteSpan bytes) const {
    MPI_Recv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, other, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
  }
  static void sum(const double* in, double* out, std::size_t count) {
    MPI_Allreduce(in, out, static_cast<int>(count), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
};

void lead() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  std::cout << "ready " << split(split(version.data(), '\n').front(), ',').front() << '\n'
            << std::flush;
  for (Drill drill;;) {
    int kind = 0;
    if (!(std::cin >> kind >> drill.bytes >> drill.samples >> drill.group)) drill = {};
    drill.kind = static_cast<Drill::Kind>(kind);
    MPI_Send(&drill, sizeof drill, MPI_BYTE, 1, kOrderTag, MPI_COMM_WORLD);
    if (drill.bytes == 0) return;
    const Run run = run_drill(drill, 0, MpiRanks{1});
    std::cout << "run";
    for (const double sample : run) std::cout << ' ' << sample;
    std::cout << '\n' << std::flush;
  }
}

void follow() {
  for (Drill drill;;) {
    // MPI_Recv would spin, on the core that Fallow's worker has meanwhile.
    for (int has_come = 0;
         MPI_Iprobe(0, kOrderTag, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE), has_come == 0;)
      std::this_thread::sleep_for(2ms);
    MPI_Recv(&drill, sizeof drill, MPI_BYTE, 0, kOrderTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (drill.bytes == 0) return;
    run_drill(drill, 1, MpiRanks{0});
  }
}

}  // namespace
}  // namespace fallow::bench

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    if (argc != 3 || ranks != 2)
      fallow::fail(fallow::ErrorCode::invalid_argument,
                   "it is started by fallow-bench, with two ranks");
    fallow::pin_to({std::stoi(argv[1 + rank])});
    rank == 0 ? fallow::bench::lead() : fallow::bench::follow();
  } catch (const std::exception& error) {
    std::cerr << "fallow-bench-mpi: " << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
