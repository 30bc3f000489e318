// Estimates pi on leased cores, with no library to build: monte_carlo [SAMPLES [WORKERS]]
#include <fallow/client.hpp>
#include <iostream>
#include <random>

namespace {

double estimate_pi(long samples, unsigned seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> place(0, 1);
  long inside = 0;
  for (long i = 0; i < samples; ++i) {
    const double x = place(random);
    const double y = place(random);
    inside += x * x + y * y <= 1 ? 1 : 0;
  }
  return 4 * static_cast<double>(inside) / static_cast<double>(samples);
}

}  // namespace

int main(int argc, char** argv) {
  fallow::serve_if_worker();
  try {
    constexpr unsigned kParts = 128;
    const long n = argc > 1 ? std::max<long>(std::stol(argv[1]), kParts) : 128'000'000;
    const int workers = argc > 2 ? std::stoi(argv[2]) : 8;
    // Start with one worker, and take more if the cluster has them.
    const fallow::Lease lease = fallow::Client().lease({.workers = workers, .min_workers = 1});

    std::vector<fallow::Future<double>> parts;
    for (unsigned seed = 0; seed < kParts; ++seed)
      parts.push_back(lease.submit([=] { return estimate_pi(n / kParts, seed); }));
    double sum = 0;
    for (const auto& part : parts) sum += part.get();
    std::cout << "pi is about " << sum / kParts << '\n';
  } catch (const std::exception& error) {
    std::cerr << "monte_carlo: " << error.what() << '\n';
    return 1;
  }
}
