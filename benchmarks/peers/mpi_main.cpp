// MPI ping-pongs for fallow-bench, which starts two ranks: fallow-bench-mpi CPU CPU.
// Rank 0 reads "BYTES TOUCHES_ALL SAMPLES", and answers "run SAMPLE...".
#include <mpi.h>

#include <iostream>
#include <thread>

#include "benchmarks/measure/pairs.hpp"
#include "benchmarks/measure/payload.hpp"
#include "common/base/affinity.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

struct Order {
  std::size_t bytes = 0;  ///< 0 is the end.
  bool touches_all = false;
  std::size_t samples = 0;
};

constexpr int kOrderTag = 1;

std::vector<std::byte> outgoing;
std::vector<std::byte> incoming;

void make_room(const Order& order) {
  outgoing.resize(order.bytes);
  incoming.resize(order.bytes);
}

void send(int rank) {
  MPI_Send(outgoing.data(), static_cast<int>(outgoing.size()), MPI_BYTE, rank, 0, MPI_COMM_WORLD);
}

void receive(int rank) {
  MPI_Recv(incoming.data(), static_cast<int>(incoming.size()), MPI_BYTE, rank, 0, MPI_COMM_WORLD,
           MPI_STATUS_IGNORE);
}

void lead() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  std::cout << "ready " << split(split(version.data(), '\n').front(), ',').front() << '\n'
            << std::flush;
  std::uint8_t stamp = 0;
  for (Order order;;) {
    if (!(std::cin >> order.bytes >> order.touches_all >> order.samples)) order = {};
    MPI_Send(&order, sizeof order, MPI_BYTE, 1, kOrderTag, MPI_COMM_WORLD);
    if (order.bytes == 0) return;
    make_room(order);
    const Run run = sample_run({.samples = order.samples}, [&](std::size_t /*one*/) {
      if (order.touches_all) write_request(outgoing, ++stamp);
      send(1);
      receive(1);
      if (order.touches_all) read_reply(incoming, stamp);
    });
    std::cout << "run";
    for (const double sample : run) std::cout << ' ' << sample;
    std::cout << '\n' << std::flush;
  }
}

void follow() {
  for (Order order;;) {
    // MPI_Recv would spin, on the core that Fallow's worker has meanwhile.
    for (int has_come = 0;
         MPI_Iprobe(0, kOrderTag, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE), has_come == 0;)
      std::this_thread::sleep_for(2ms);
    MPI_Recv(&order, sizeof order, MPI_BYTE, 0, kOrderTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (order.bytes == 0) return;
    make_room(order);
    for (std::size_t left = Pace{.samples = order.samples}.groups(); left > 0; --left) {
      receive(0);
      if (order.touches_all) write_reply(incoming, outgoing);
      send(0);
    }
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
                   "it is started by `fallow-bench peers`, with two ranks");
    fallow::pin_to({std::stoi(argv[1 + rank])});
    rank == 0 ? fallow::bench::lead() : fallow::bench::follow();
  } catch (const std::exception& error) {
    std::cerr << "fallow-bench-mpi: " << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
