// PageRank and breadth-first search, on an undirected graph that grew by preferential attachment.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "benchmarks/workloads/workload.hpp"

namespace fallow::bench {
namespace {

using Vertex = std::uint32_t;

constexpr Vertex kVertices = 50'000;
constexpr int kEdgesEach = 5;
constexpr double kDamping = 0.85;
constexpr double kTolerance = 1e-9;
constexpr Vertex kUnreached = ~Vertex{0};

/// The count of vertices, where each one's neighbours start and the last one's end, and then those.
class Graph {
 public:
  explicit Graph(ByteView bytes) : words_(values_in<Vertex>(bytes)) {}

  [[nodiscard]] Vertex size() const { return words_[0]; }
  [[nodiscard]] std::span<const Vertex> neighbours(Vertex vertex) const {
    return words_.subspan(2 + size() + words_[1 + vertex], words_[2 + vertex] - words_[1 + vertex]);
  }

 private:
  std::span<const Vertex> words_;
};

Blob make_graph() {
  std::vector<std::vector<Vertex>> neighbours(kVertices);
  std::mt19937 random(neighbours.size());
  std::vector<Vertex> ends{0};
  for (Vertex vertex = 1; vertex < kVertices; ++vertex) {
    const std::size_t older = ends.size();
    for (int edge = 0; edge < kEdgesEach; ++edge) {
      const Vertex other = ends[random() % older];
      neighbours[vertex].push_back(other);
      neighbours[other].push_back(vertex);
      ends.insert(ends.end(), {vertex, other});
    }
  }
  std::vector<Vertex> words{kVertices, 0};
  for (const auto& list : neighbours)
    words.push_back(words.back() + static_cast<Vertex>(list.size()));
  for (const auto& list : neighbours) words.insert(words.end(), list.begin(), list.end());
  return blob_of(words);
}

template <class Value>
std::size_t room_for_each_vertex(ByteView input) {
  return Graph(input).size() * sizeof(Value);
}

std::size_t rank_pages(ByteView input, ByteSpan reply) {
  const Graph graph(input);
  const auto ranks = room_in<double>(reply, graph.size());
  std::ranges::fill(ranks, 1.0 / graph.size());
  std::vector<double> shares(graph.size());
  for (double change = 1; change > kTolerance;) {
    change = 0;
    for (Vertex vertex = 0; vertex < graph.size(); ++vertex)
      shares[vertex] = ranks[vertex] / static_cast<double>(graph.neighbours(vertex).size());
    for (Vertex vertex = 0; vertex < graph.size(); ++vertex) {
      double sum = 0;
      for (const Vertex other : graph.neighbours(vertex)) sum += shares[other];
      const double rank = (1 - kDamping) / graph.size() + kDamping * sum;
      change += std::abs(rank - std::exchange(ranks[vertex], rank));
    }
  }
  return ranks.size_bytes();
}

/// The ranks must be a fixed point: handing each out along its edges gives the same again.
bool are_ranks_right(ByteView input, ByteView reply) {
  const Graph graph(input);
  const auto ranks = values_in<double>(reply);
  if (ranks.size() != graph.size()) return false;
  std::vector<double> errors(graph.size(), (1 - kDamping) / graph.size());
  for (Vertex vertex = 0; vertex < graph.size(); ++vertex) {
    errors[vertex] -= ranks[vertex];
    const auto others = graph.neighbours(vertex);
    for (const Vertex other : others)
      errors[other] += kDamping * ranks[vertex] / static_cast<double>(others.size());
  }
  return std::accumulate(errors.begin(), errors.end(), 0.0, [](double sum, double error) {
           return sum + std::abs(error);
         }) < 10 * kTolerance;
}

/// Gives each vertex's distance from the first.
std::size_t search(ByteView input, ByteSpan reply) {
  const Graph graph(input);
  const auto depths = room_in<Vertex>(reply, graph.size());
  std::ranges::fill(depths, kUnreached);
  depths[0] = 0;
  std::vector<Vertex> queue{0};
  queue.reserve(graph.size());
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const Vertex vertex = queue[next];
    for (const Vertex other : graph.neighbours(vertex)) {
      if (depths[other] != kUnreached) continue;
      depths[other] = depths[vertex] + 1;
      queue.push_back(other);
    }
  }
  return depths.size_bytes();
}

/// Each is one further than its nearest neighbour.
bool are_depths_right(ByteView input, ByteView reply) {
  const Graph graph(input);
  const auto depths = values_in<Vertex>(reply);
  if (depths.size() != graph.size() || depths[0] != 0) return false;
  for (Vertex vertex = 1; vertex < graph.size(); ++vertex) {
    const Vertex nearest =
        std::ranges::min(graph.neighbours(vertex), {}, [&](Vertex other) { return depths[other]; });
    if (depths[vertex] != std::uint64_t{depths[nearest]} + 1) return false;
  }
  return true;
}

}  // namespace

const Workload kPageRank{"pagerank", make_graph, room_for_each_vertex<double>, rank_pages,
                         are_ranks_right};
const Workload kSearch{"bfs", make_graph, room_for_each_vertex<Vertex>, search, are_depths_right};

}  // namespace fallow::bench
