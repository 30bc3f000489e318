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
  void call(const Function& function, const CallSizes& shape, std::size_t count);
  /// The same, with a window of them out.
  void pipeline(const Function& function, const CallSizes& shape, std::size_t count) const;

 private:
  std::size_t side_;
  Buffer buffer_;
  std::uint8_t stamp_ = 0;
};

inline const char* function_for(const CallSizes& shape) {
  return shape.touches_all ? "copy" : "nothing";
}

/// One worker, with this process pinned to another core for as long as this lasts.
class Fixture : NonMovable {
 public:
  Fixture(BenchRun& bench_run, Code code, Polling polling);
  Fixture(BenchRun& bench_run, const LeaseOptions& options);
  ~Fixture();

  [[nodiscard]] const Lease& lease() const { return lease_; }
  [[nodiscard]] const WorkerInfo& worker() const { return worker_; }
  [[nodiscard]] int own_cpu() const { return own_cpu_; }
  /// A result that says where it ran.
  [[nodiscard]] Result result(std::string name) const;

  /// Opens the transport's bare path to the worker, in place of any other.
  void open_path(const CallSizes& shape, const Payloads& payloads);
  /// The same for a path whose listener is waiting at `endpoint`.
  void open_path(PathDialer& dialer, const Buffer& endpoint);
  [[nodiscard]] std::string name_of_path() const;
  Run run_path(const Pace& pace);

  /// A pace that suits `trips`, and this worker's way of waiting.
  [[nodiscard]] Pace pace_for(const Trips& trips) const;
  /// Alternates runs of `trips` with runs on the path.
  Pairs against_path(const Trips& trips, const Pace& pace);
  /// The whole of one case: calls of a shape against the bare path.
  Result against_bare(std::string name, const CallSizes& shape);

 private:
  BenchRun& bench_run_;
  std::vector<int> allowed_;
  int own_cpu_ = 0;
  bool sleeps_;
  Lease lease_;
  WorkerInfo worker_;
  Place place_;
  std::unique_ptr<Path> path_;
};

}  // namespace fallow::bench
