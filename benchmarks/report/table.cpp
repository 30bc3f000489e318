#include "common/cli/table.hpp"

#include <cmath>

#include "benchmarks/report/cells.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

std::string with_margin(const std::string& value, const Estimate& estimate) {
  const double margin = std::max(estimate.high - estimate.value, estimate.value - estimate.low);
  return fmt::format("{} +-{:.0f}%", value,
                     std::ceil(100 * margin / std::max(estimate.value, 1e-9)));
}

std::string time_cell(const std::optional<Estimate>& time) {
  return time && time->value > 0 ? with_margin(format_value(time->value, Unit::nanoseconds), *time)
                                 : "";
}

std::string ratio_cell(const Ratio& ratio) {
  const double value = ratio.median.value;
  return ratio.pairs == 0
             ? ""
             : with_margin(fmt::format("{:.{}f}", value, value < 0.1 ? 3 : 2), ratio.median);
}

std::vector<std::string> row_of(const Chapter& chapter, const Result& result) {
  std::vector<std::string> figures;
  for (const Figure& figure : result.figures)
    figures.push_back(fmt::format("{} {}", figure.name, format_value(figure.value, figure.unit)));
  const bool has_own_x = result.x && chapter.x_unit != Unit::bytes;
  return {result.name,
          result.place.transport,
          result.place.node,
          result.worker,
          result.bytes ? format_value(static_cast<double>(*result.bytes), Unit::bytes) : "",
          has_own_x ? format_value(*result.x, chapter.x_unit) : "",
          time_cell(result.times.median),
          time_cell(result.times.p99),
          time_cell(result.times.p999),
          result.baseline_times.samples > 0
              ? format_value(result.baseline_times.median.value, Unit::nanoseconds)
              : "",
          ratio_cell(result.ratio),
          result.baseline,
          join(figures, "; ")};
}

std::string one_line(const Facts& facts) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : facts) parts.push_back(fmt::format("{} {}", name, value));
  return printable(join(parts, "; "));
}

}  // namespace

Cells cells_of(const Chapter& chapter) {
  std::string x_heading = ">" + chapter.x_name;
  for (char& letter : x_heading) letter = static_cast<char>(std::toupper(letter));
  Cells cells{{"CASE", "TRANSPORT", "NODE", "WORKER", ">PAYLOAD", x_heading, ">MEDIAN", ">P99",
               ">P99.9", ">BASELINE", ">RATIO", "BASELINE IS", "ALSO"}};
  for (const Result& result : chapter.results) cells.push_back(row_of(chapter, result));
  for (std::size_t column = cells.front().size(); column-- > 0;) {
    if (std::any_of(cells.begin() + 1, cells.end(),
                    [&](const auto& row) { return !row[column].empty(); }))
      continue;
    for (auto& row : cells) row.erase(row.begin() + static_cast<std::ptrdiff_t>(column));
  }
  return cells;
}

std::string as_table(const Report& report) {
  std::string text;
  for (const Chapter& chapter : report.chapters) {
    const Cells cells = cells_of(chapter);
    Table table(cells.front());
    std::for_each(cells.begin() + 1, cells.end(), [&](const auto& row) { table.add(row); });
    text += fmt::format("{}: {}\n{}\n", chapter.name, chapter.method, table.text());
  }
  text += fmt::format("{}\nVersions: {}\nClient: {}\n", kHowToRead, one_line(report.versions),
                      one_line(report.client));
  for (const auto& [node, facts] : report.nodes) {
    if (!report.is_client(facts))
      text += fmt::format("Node {}: {}\n", printable(node), one_line(facts));
  }
  for (const std::string& caution : report.cautions())
    text += fmt::format("Note: {}\n", printable(caution));
  for (const auto& [what, why] : report.skipped)
    text += fmt::format("{} was not measured: {}\n", what, printable(why, "\n"));
  return text;
}

}  // namespace fallow::bench
