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
  static Figure of_key(std::string_view key, double value);
};

std::string format_value(double value, Unit unit);

/// Where a case ran.
struct Place {
  std::string transport{};
  std::string node{};
  bool is_this_machine = false;
  /// If the two were pinned.
  std::string client_cpus{};
  std::string worker_cpus{};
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
  /// If there were several, its intervals are across them.
  std::size_t invocations = 1;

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

  /// Each result, by what tells it from the others and finds it in another report.
  [[nodiscard]] std::map<std::string, const Result*> by_identity() const;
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
  /// Whether the node's facts are those of the client.
  [[nodiscard]] bool is_client(const Facts& node) const {
    return node.contains("host") && client.contains("host") && node.at("host") == client.at("host");
  }
};

/// One report of several invocations of one command.
Report combine(const std::vector<Report>& reports);

/// Reads what `as_json` has written. `chapter_named` gives an experiment's chapter, empty.
Report from_json(std::string_view text,
                 const std::function<Chapter(const std::string&)>& chapter_named);

std::string as_table(const Report& report);
std::string as_json(const Report& report, bool with_samples);
/// With samples, a row is one of them.
std::string as_csv(const Report& report, bool with_samples);
/// One page that needs no other file.
std::string as_html(const Report& report);

}  // namespace fallow::bench
