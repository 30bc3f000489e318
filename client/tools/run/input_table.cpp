#include "client/tools/run/input_table.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "client/tools/cli/lines.hpp"
#include "client/tools/run/csv_reader.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

using CsvRow = CsvReader::Row;

constexpr std::size_t kSampleRows = 100;

bool is_blank_cell(const CsvReader::Cell& cell) { return trim(cell.text).empty(); }

bool is_numeric(const CsvReader::Cell& cell) {
  return to_number<double>(replace_all(std::string(trim(cell.text)), ",", ".")).has_value();
}

/// Without the empty cells at its end.
std::size_t filled_width(const CsvRow& row) {
  std::size_t width = row.size();
  while (width > 0 && is_blank_cell(row[width - 1])) --width;
  return width;
}

/// The start of a table, as one separator would have it.
struct TableSample {
  TableSample(std::string_view text, char candidate, const std::vector<std::string>& mentioned)
      : separator(candidate) {
    CsvReader reader(text, separator, 1);
    for (CsvRow row; rows.size() < kSampleRows && reader.next(row);) rows.push_back(row);
    if (rows.empty()) return;
    const auto is_mentioned = [&](const CsvReader::Cell& cell) {
      return std::ranges::count(mentioned, lower(trim(cell.text)), lower) > 0;
    };
    is_named = std::ranges::any_of(rows[0], is_mentioned);
    const auto wide = std::ranges::find_if(rows, [](const auto& r) { return filled_width(r) > 1; });
    if (!is_named && wide != rows.end() && std::ranges::any_of(*wide, is_mentioned)) {
      is_named = true;
      titles = static_cast<std::size_t>(wide - rows.begin());
      rows.erase(rows.begin(), wide);
    }
    splits = rows[0].size() > 1;
    is_even =
        std::ranges::all_of(rows, [&](const auto& row) { return row.size() == rows[0].size(); });
  }

  /// If nothing splits the first row, one that splits a later row is taken, to have that refused.
  [[nodiscard]] auto rank() const {
    return std::tuple(is_named, splits, !rows.empty(), splits == is_even,
                      splits && separator == '\t');
  }

  /// Words at the top, and only numbers below one of them.
  [[nodiscard]] bool has_evident_header() const {
    static const std::set<std::string> kMissing{"", "-", "?", "na", "n/a", "none", "null"};
    if (rows.size() < 2 || std::ranges::any_of(rows[0], is_numeric)) return false;
    for (std::size_t column = 0; column < rows[0].size(); ++column) {
      const auto has_number = [&](const CsvRow& row) {
        return column < row.size() && is_numeric(row[column]);
      };
      if (!kMissing.contains(lower(trim(rows[0][column].text))) &&
          std::ranges::all_of(std::span(rows).subspan(1), has_number))
        return true;
    }
    return false;
  }

  char separator;
  std::vector<CsvRow> rows;
  std::size_t titles = 0;  ///< The rows of one cell above the header, which `rows` lacks.
  bool is_named = false;   ///< The command mentions a cell of the first row.
  bool splits = false;
  bool is_even = false;
};

TableSample best_sample(std::string_view text, const std::string& path,
                        const std::vector<std::string>& mentioned) {
  std::vector<TableSample> samples;
  for (const char separator : {',', ';', '\t'}) samples.emplace_back(text, separator, mentioned);
  const TableSample& best = *std::ranges::max_element(samples, {}, &TableSample::rank);
  if (best.splits && std::ranges::count(samples, best.rank(), &TableSample::rank) > 1) {
    fail(ErrorCode::invalid_argument,
         "commas or semicolons could separate the columns of {}. Give --separator , or "
         "--separator ';'",
         input_name(path));
  }
  return best;
}

/// Excel's hint, which it takes from the first line.
std::optional<char> take_separator_line(std::string_view& text) {
  const std::size_t end = text.find('\n');
  const std::string line = replace_all(lower(text.substr(0, end)), "\"", "");
  if (line.size() < 5 || !line.starts_with("sep=") ||
      line.find_first_not_of(line[4], 4) != std::string::npos)
    return {};
  text.remove_prefix(end + 1);
  return line[4];
}

std::vector<std::string> trimmed_cells(const CsvRow& row) {
  std::vector<std::string> cells;
  for (const auto& cell : std::span(row).first(filled_width(row)))
    cells.emplace_back(trim(cell.text));
  return cells;
}

class TableBuilder {
 public:
  TableBuilder(const std::string& path, const CsvRow& first, bool is_header)
      : name_(input_name(path)), most_cells_(first.size()) {
    is_padded_ = std::ranges::any_of(first, [](const CsvReader::Cell& cell) {
      return !cell.is_quoted && trim(cell.text).size() != cell.text.size();
    });
    if (is_header) table.names = trimmed_cells(first);
    table.rows.widen(table.names.size());
  }

  void add(const CsvRow& row, std::size_t line) {
    const std::size_t width = filled_width(row);
    if (width > most_cells_) {
      fail(ErrorCode::invalid_argument,
           "line {} of {} has {} values, and the first row has {}. Put quotes around a value "
           "that has the separator in it, or give the right --separator",
           line, name_, width, most_cells_);
    }
    // Joined files have a header each.
    if (width > 1 && width == table.names.size() && trim(row[0].text) == table.names[0] &&
        trimmed_cells(row) == table.names)
      return;
    table.rows.begin_row(table.rows.size() + 1);
    table.rows.widen(width);
    for (std::size_t column = 0; column < std::min(row.size(), most_cells_); ++column) {
      const auto& [text, is_quoted] = row[column];
      table.rows.add_value(is_padded_ && !is_quoted ? trim(text) : text);
      if (text.size() > limits::kLine) {
        note(column, line,
             "has a value of over " + format_bytes(limits::kLine) + ". Put that in a file");
      } else if (!is_utf8(text)) {
        note(column, line,
             "is not UTF-8. Save the table as \"CSV UTF-8\", or convert it with iconv");
      }
    }
    for (; most_missing_ < most_cells_ - std::min(row.size(), most_cells_); ++most_missing_) {
      const std::size_t column = most_cells_ - 1 - most_missing_;
      note(
          column, line,
          fmt::format("ends before column {}. Add the missing values, or separators for empty ones",
                      column + 1));
    }
  }

  InputTable table;

 private:
  void note(std::size_t column, std::size_t line, const std::string& fault) {
    table.faults.try_emplace(column, fmt::format("line {} of {} {}", line, name_, fault));
  }

  std::string name_;
  std::size_t most_cells_;
  std::size_t most_missing_ = 0;
  bool is_padded_ = false;  ///< As in "a, b". Otherwise blanks belong to their value.
};

}  // namespace

InputTable parse_table(std::string_view bytes, const std::string& path, const TableOptions& options,
                       const std::vector<std::string>& mentioned) {
  const std::string decoded = decode_text(bytes, path);
  std::string_view text = decoded;
  const std::optional<char> hint = take_separator_line(text);
  const std::optional<char> given = options.separator ? options.separator : hint;
  const std::vector<std::string> names =
      options.has_header.value_or(true) ? mentioned : std::vector<std::string>();
  const TableSample sample =
      given ? TableSample(text, *given, names) : best_sample(text, path, names);
  CsvReader reader(text, sample.separator, hint ? 2 : 1);
  InputTable table;
  if (!sample.rows.empty()) {
    if (!options.has_header && names.empty() && !sample.has_evident_header()) {
      fail(ErrorCode::invalid_argument,
           "the first row of {} ({}) could be names or values. Give --header or --no-header",
           input_name(path), quote(join(trimmed_cells(sample.rows[0]), ", ")));
    }
    const bool has_header = options.has_header.value_or(true);
    TableBuilder builder(path, sample.rows[0], has_header);
    CsvRow row;
    for (std::size_t i = 0; i < sample.titles + (has_header ? 1 : 0); ++i) reader.next(row);
    while (reader.next(row)) builder.add(row, reader.line());
    table = std::move(builder.table);
    table.faults.erase(table.faults.lower_bound(table.rows.width()), table.faults.end());
  } else {
    CsvRow row;
    reader.next(row);
  }
  if (!reader.is_at_end()) {
    fail(ErrorCode::invalid_argument,
         "line {} of {} has a quote that is not closed, or text after a closing one. Put quotes "
         "around the whole value, and double those within it",
         reader.line(), input_name(path));
  }
  if (table.rows.size() == 0) notice(input_name(path) + " has no rows");
  return table;
}

}  // namespace fallow::cli
