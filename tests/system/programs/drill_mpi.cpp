#include <mpi.h>

#include <cstdio>

#include "tests/functions/drill.hpp"

namespace {

class MpiRanks final : public drill::Ranks {
 public:
  MpiRanks(int rank, int size) : Ranks(rank, size) {
    MPI_Type_contiguous(3, MPI_UINT32_T, &affine_);
    MPI_Type_commit(&affine_);
    MPI_Op_create(
        // NOLINTNEXTLINE(readability-non-const-parameter): it is MPI's signature.
        [](void* left, void* right, int* count, MPI_Datatype* /*type*/) {
          drill::compose(left, right, static_cast<std::size_t>(*count));
        },
        0, &compose_);
  }

 private:
  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

  void move(drill::Move what, const void* in, void* out, std::size_t each, int root) override {
    const int n = static_cast<int>(each);
    switch (what) {
      case drill::Move::broadcast: MPI_Bcast(out, n, MPI_BYTE, root, MPI_COMM_WORLD); break;
      case drill::Move::scatter:
        MPI_Scatter(in, n, MPI_BYTE, out, n, MPI_BYTE, root, MPI_COMM_WORLD);
        break;
      case drill::Move::gather:
        MPI_Gather(in, n, MPI_BYTE, out, n, MPI_BYTE, root, MPI_COMM_WORLD);
        break;
      case drill::Move::allgather:
        MPI_Allgather(in, n, MPI_BYTE, out, n, MPI_BYTE, MPI_COMM_WORLD);
        break;
      case drill::Move::alltoall:
        MPI_Alltoall(in, n, MPI_BYTE, out, n, MPI_BYTE, MPI_COMM_WORLD);
        break;
    }
  }

  void fold(drill::Fold what, const void* in, void* out, const drill::Values& values,
            int root) override {
    const std::array<MPI_Datatype, 11> types{affine_,      MPI_INT8_T,  MPI_UINT8_T,  MPI_INT16_T,
                                             MPI_UINT16_T, MPI_INT32_T, MPI_UINT32_T, MPI_INT64_T,
                                             MPI_UINT64_T, MPI_FLOAT,   MPI_DOUBLE};
    const std::array<MPI_Op, 8> ops{compose_, MPI_SUM,  MPI_PROD, MPI_MIN,
                                    MPI_MAX,  MPI_BAND, MPI_BOR,  MPI_BXOR};
    MPI_Datatype type = types.at(static_cast<std::size_t>(values.type));
    MPI_Op op = ops.at(static_cast<std::size_t>(values.op));
    const int count = static_cast<int>(values.count);
    if (in == out && count > 0) in = MPI_IN_PLACE;
    switch (what) {
      case drill::Fold::reduce: MPI_Reduce(in, out, count, type, op, root, MPI_COMM_WORLD); break;
      case drill::Fold::allreduce: MPI_Allreduce(in, out, count, type, op, MPI_COMM_WORLD); break;
      case drill::Fold::scan: MPI_Scan(in, out, count, type, op, MPI_COMM_WORLD); break;
    }
  }

  void send_to_first(const std::string& text) override {
    MPI_Send(text.data(), static_cast<int>(text.size()), MPI_CHAR, 0, 0, MPI_COMM_WORLD);
  }

  std::size_t receive(std::string& room, int from) override {
    MPI_Status status;
    int count = 0;
    MPI_Recv(room.data(), static_cast<int>(room.size()), MPI_CHAR, from, 0, MPI_COMM_WORLD,
             &status);
    MPI_Get_count(&status, MPI_CHAR, &count);
    return static_cast<std::size_t>(count);
  }

  MPI_Datatype affine_{};
  MPI_Op compose_{};
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const bool has_printed = std::fputs(MpiRanks(rank, size).run().c_str(), stdout) >= 0;
  MPI_Finalize();
  return has_printed ? 0 : 1;
}
