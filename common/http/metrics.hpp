#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/base/clock.hpp"

namespace prometheus {
struct MetricFamily;
}

namespace fallow::http {

/// How long things took.
struct Histogram {
  static constexpr std::array kBounds{0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0};  ///< Seconds.

  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  double seconds = 0;

  void add(Duration time);
};

/// One scrape's figures. Each name gets the prefix; one that ends in _total is a counter's.
class Metrics {
 public:
  /// It begins with the release.
  explicit Metrics(std::string prefix);
  ~Metrics();

  void add(const std::string& name, const std::string& help, double value);
  /// One series for each of a label's values.
  void add(const std::string& name, const std::string& help, const std::string& label,
           const std::map<std::string, double>& values);
  void add(const std::string& name, const std::string& help, const Histogram& histogram);

  /// In Prometheus's format.
  [[nodiscard]] std::string text() const;

 private:
  std::string prefix_;
  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace fallow::http
