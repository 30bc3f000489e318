#pragma once

#include "benchmarks/measure/machine.hpp"
#include "benchmarks/measure/pairs.hpp"

namespace fallow::bench {

enum class Unit { nanoseconds, bytes, bytes_per_second, per_second, core_seconds, share, number };

/// Something that a case shows besides its times.
struct Figure {
  std::string name;
  double value = 0;
  Unit unit = Unit::number;

  /// Its name in JSON and CSV, which ends in its unit.
  [[nodiscard]] std::string key() const;
};

std::string format_value(double value, Unit unit);

/// Where a case ran.
struct Place {
  std::string transport{};
  std::string node{};
  bool is_this_machine = false;
};

struct Result {
  std::string name;
  Place place{};
  std::string worker{};  ///< "hot", "warm" or "cold".
  std::optional<std::size_t> bytes{};
  /// Its place among those of its name, if they make a curve.
  std::optional<double> x{};
  std::string baseline{};
  Pairs samples{};
  std::vector<Figure> figures{};

  // Worked out from the samples, by `sum_up`.
  Summary times{};
  Summary baseline_times{};
  Ratio ratio{};

  void sum_up();
};

/// What one experiment found.
struct Chapter {
  std::string name;
  std::string method;
  /// What the curves run along.
  std::string x_name{};
  Unit x_unit = Unit::number;
  std::vector<Result> results{};
};

struct Report {
  std::string command;
  std::string date;
  Facts versions{};
  Facts client{};
  std::map<std::string, Facts> nodes{};
  std::vector<Chapter> chapters{};
  /// What could not be measured here, and what went wrong; each with why.
  Facts skipped{};
  Facts failed{};

  /// What a reader must know before trusting the figures.
  [[nodiscard]] std::vector<std::string> cautions() const;
};

std::string as_table(const Report& report);
std::string as_json(const Report& report, bool with_samples);
/// With samples, a row is one of them.
std::string as_csv(const Report& report, bool with_samples);
/// One page that needs no other file.
std::string as_html(const Report& report);

}  // namespace fallow::bench
