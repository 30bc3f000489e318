// Solves Poisson's equation on a square by conjugate gradients, on a group of leased cores:
// poisson [SIDE [RANKS]]. Each rank has a band of rows, and swaps its edges with its neighbours.
#include <cmath>
#include <fallow/client.hpp>
#include <fallow/group.hpp>
#include <iostream>
#include <numeric>

namespace {

/// A rank's rows, between a copy of the row above them and one of the row below.
class Band {
 public:
  Band(std::size_t rows, std::size_t side) : side_(side), values_((rows + 2) * side) {}

  std::span<double> row(std::size_t number) {
    return std::span(values_).subspan(number * side_, side_);
  }
  std::span<double> own() { return std::span(values_).subspan(side_, values_.size() - 2 * side_); }

 private:
  std::size_t side_;
  std::vector<double> values_;
};

struct Outcome {
  int steps;
  double error;
};

Outcome solve(std::size_t side) {
  const fallow::Group group;
  const int above = group.rank() > 0 ? group.rank() - 1 : FALLOW_NOBODY;
  const int below = group.rank() + 1 < group.size() ? group.rank() + 1 : FALLOW_NOBODY;
  const auto start_of = [&](int rank) {
    return side * static_cast<std::size_t>(rank) / static_cast<std::size_t>(group.size());
  };
  const std::size_t first = start_of(group.rank());
  const std::size_t rows = start_of(group.rank() + 1) - first;

  const auto laplace = [&](Band& in, std::vector<double>& out) {
    group.exchange(in.row(1), above, in.row(rows + 1), below);
    group.exchange(in.row(rows), below, in.row(0), above);
    for (std::size_t y = 1; y <= rows; ++y) {
      const std::span<double> row = in.row(y);
      for (std::size_t x = 0; x < side; ++x) {
        const double beside = (x > 0 ? row[x - 1] : 0) + (x + 1 < side ? row[x + 1] : 0);
        out[(y - 1) * side + x] = 4 * row[x] - beside - in.row(y - 1)[x] - in.row(y + 1)[x];
      }
    }
  };
  const auto dot = [&](std::span<const double> a, std::span<const double> b) {
    return group.allreduce(std::inner_product(a.begin(), a.end(), b.begin(), 0.0), FALLOW_SUM);
  };

  // The right-hand side is made from a known solution, so that the error can be told.
  const std::size_t count = rows * side;
  Band exact(rows, side);
  for (std::size_t i = 0; i < count; ++i)
    exact.own()[i] = std::sin(static_cast<double>(first * side + i));
  std::vector<double> residual(count);
  laplace(exact, residual);

  std::vector<double> solution(count);
  std::vector<double> image(count);
  Band direction(rows, side);
  const std::span<double> p = direction.own();
  std::ranges::copy(residual, p.begin());
  double norm = dot(residual, residual);
  int steps = 0;
  for (const double enough = 1e-24 * norm; norm > enough; ++steps) {
    laplace(direction, image);
    const double length = norm / dot(p, image);
    for (std::size_t i = 0; i < count; ++i) {
      solution[i] += length * p[i];
      residual[i] -= length * image[i];
    }
    const double before = std::exchange(norm, dot(residual, residual));
    for (std::size_t i = 0; i < count; ++i) p[i] = residual[i] + norm / before * p[i];
  }

  double error = 0;
  for (std::size_t i = 0; i < count; ++i)
    error = std::max(error, std::abs(solution[i] - exact.own()[i]));
  return {steps, group.allreduce(error, FALLOW_MAX)};
}

}  // namespace

int main(int argc, char** argv) {
  fallow::serve_if_worker();
  try {
    const int side = argc > 1 ? std::stoi(argv[1]) : 300;
    const int ranks = argc > 2 ? std::stoi(argv[2]) : 2;
    if (side < ranks) throw std::invalid_argument("each rank needs a row. Give a longer side");
    const fallow::Lease lease = fallow::Client().lease({.workers = ranks});
    const Outcome outcome = lease.call_group(solve, static_cast<std::size_t>(side)).front();
    std::cout << outcome.steps << " steps; the largest error is " << outcome.error << '\n';
  } catch (const std::exception& error) {
    std::cerr << "poisson: " << error.what() << '\n';
    return 1;
  }
}
