#pragma once

#include "benchmarks/bare/path.hpp"
#include "benchmarks/bench_run.hpp"

namespace fallow::bench {

/// Room for a request and its reply, which Fallow and its baseline both use.
class Payloads {
 public:
  enum class Pages { touched, fresh };
  Payloads(const Lease& lease, std::size_t bytes, Pages pages = Pages::touched);

  [[nodiscard]] SharedMemory memory() const;
  /// Makes calls of that shape, one at a time, and checks their replies.
  void call(const Function& function, const Shape& shape, std::size_t count);
  /// The same, with a window of them out.
  void pipeline(const Function& function, const Shape& shape, std::size_t count) const;

 private:
  std::size_t side_;
  Buffer buffer_;
  std::uint8_t stamp_ = 0;
};

inline const char* function_for(const Shape& shape) {
  return shape.touches_all ? "copy" : "nothing";
}

/// One worker, with this process pinned to another core for as long as this lasts.
class Stand : Pinned {
 public:
  Stand(Study& study, Code code, Polling polling);
  Stand(Study& study, const LeaseOptions& options);
  ~Stand();

  [[nodiscard]] const Lease& lease() const { return lease_; }
  [[nodiscard]] const WorkerInfo& worker() const { return worker_; }
  [[nodiscard]] int own_cpu() const { return own_cpu_; }
  /// A result that says where it ran.
  [[nodiscard]] Result result(std::string name) const;

  /// Opens the transport's bare path to the worker, in place of any other.
  void open_path(const Shape& shape, const Payloads& payloads);
  /// The same for a path whose doorway is waiting at `endpoint`.
  void open_path(Approach& approach, const Buffer& endpoint);
  [[nodiscard]] std::string name_of_path() const;
  Run run_path(const Pace& pace);

  /// A pace that suits `trips`, and this worker's way of waiting.
  [[nodiscard]] Pace pace_for(const Trips& trips) const;
  /// Alternates runs of `trips` with runs on the path.
  Pairs against_path(const Trips& trips, const Pace& pace);
  /// The whole of one case: calls of a shape against the bare path.
  Result against_bare(std::string name, const Shape& shape);

 private:
  Study& study_;
  std::vector<int> allowed_;
  int own_cpu_ = 0;
  bool sleeps_;
  Lease lease_;
  WorkerInfo worker_;
  Place place_;
  std::unique_ptr<Path> path_;
};

}  // namespace fallow::bench
