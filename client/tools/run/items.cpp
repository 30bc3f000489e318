#include "client/tools/run/items.hpp"

#include <algorithm>

#include "client/tools/cli/files.hpp"
#include "client/tools/cli/lines.hpp"
#include "client/tools/run/array_spec.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

using SourceKind = ItemOptions::Source::Kind;

void check_item_options(const ItemOptions& options) {
  const auto count = [&](SourceKind kind) {
    return std::ranges::count(options.sources, kind, &ItemOptions::Source::kind);
  };
  if (count(SourceKind::commands) > 0) {
    if (options.sources.size() > 1 || !options.command.empty())
      fail(ErrorCode::invalid_argument,
           "--commands has whole commands. Give no other list, and nothing after --");
  } else if (options.sources.empty() || options.command.empty()) {
    fail(ErrorCode::invalid_argument,
         "write it as: fallow run --each-line FILE -- TOOL {{}}, or with --array 1-100, "
         "--table FILE or --values A,B in place of --each-line");
  }
  if (count(SourceKind::table) > 1)
    fail(ErrorCode::invalid_argument,
         "give --table only once. Other lists can be combined with it");
  if (count(SourceKind::table) == 0 && (options.table.has_header || options.table.separator))
    fail(ErrorCode::invalid_argument, "--header, --no-header and --separator need --table");
}

Rows rows_of_list(std::string_view bytes, const std::string& path, bool has_commands) {
  Rows rows;
  rows.widen(1);
  for_each_line(bytes, path, [&](std::size_t number, std::string_view line) {
    if (has_commands && trim(line).starts_with('#')) return;
    if (has_commands && (line.size() - 1 - line.find_last_not_of('\\')) % 2 == 1) {
      fail(ErrorCode::invalid_argument,
           "line {} of {} ends with a backslash. Put each command on one line", number,
           input_name(path));
    }
    rows.begin_row(number);
    rows.add_value(line);
  });
  return rows;
}

Rows rows_of_values(const std::string& text) {
  if (text.empty()) fail(ErrorCode::invalid_argument, "--values is empty. Write it as A,B,C");
  Rows rows;
  rows.widen(1);
  for (const std::string& value : split(text, ',')) {
    rows.begin_row(rows.size() + 1);
    rows.add_value(value);
  }
  return rows;
}

}  // namespace

InputContents read_inputs(const ItemOptions& options) {
  check_item_options(options);
  InputContents contents;
  for (const auto& [kind, path] : options.sources) {
    if (kind != SourceKind::array && kind != SourceKind::values && !contents.contains(path))
      contents[path] = InputFile(path, limits::kList).text();
  }
  return contents;
}

Items::Items(const ItemOptions& options, const InputContents& contents) {
  if (options.sources.size() == 1) only_kind_ = options.sources[0].kind;
  CommandTemplate::Syntax syntax{.is_one_list = only_kind_ == Kind::lines,
                                 .only = options.placeholder,
                                 .appends = !options.omits_values};
  std::map<std::size_t, std::string> faults;
  for (const auto& [kind, argument] : options.sources) {
    const std::size_t first = syntax.names.size();
    if (kind == Kind::table) {
      InputTable table =
          parse_table(contents.at(argument), argument, options.table,
                      syntax.only.empty() ? CommandTemplate::names_in(options.command) : Words());
      for (const auto& [column, fault] : table.faults) faults[first + column] = fault;
      append(syntax.names, table.names);
      syntax.has_table = true;
      sources_.push_back(std::move(table.rows));
    } else if (kind == Kind::array) {
      add_array(argument, first);
    } else if (kind == Kind::values) {
      sources_.push_back(rows_of_values(argument));
    } else {
      sources_.push_back(rows_of_list(contents.at(argument), argument, kind == Kind::commands));
    }
    syntax.names.resize(first + sources_.back().width());
    count_ *= sources_.back().size();
    if (!only_kind_ && count_ > kMostItems)
      fail(ErrorCode::invalid_argument,
           "the lists have over {} combinations. Split them into several batches", kMostItems);
  }
  // An empty file has no columns to check the command against.
  if (std::ranges::count(sources_, 0U, &Rows::width) > 0) return;
  command_ = only_kind_ == Kind::commands ? CommandTemplate({"bash", "-c"}, {.names = syntax.names})
                                          : CommandTemplate(options.command, std::move(syntax));
  for (const auto& [column, fault] : faults) {
    if (command_.uses(column)) fail(ErrorCode::invalid_argument, "{}", fault);
  }
}

void Items::add_array(const std::string& text, std::size_t column) {
  ArraySpec array(text);
  if (!array_column_) array_column_ = column;
  if (array.most_at_once > 0 && (most_at_once_ == 0 || array.most_at_once < most_at_once_))
    most_at_once_ = array.most_at_once;
  sources_.emplace_back(std::move(array.numbers));
}

std::size_t Items::number(std::size_t index) const {
  return only_kind_ ? sources_[0].number(index) : index + 1;
}

Items::Words Items::values(std::size_t index) const {
  Words values;
  std::size_t stride = count_;
  for (const Rows& rows : sources_) {
    stride /= rows.size();
    for (std::size_t column = 0; column < rows.width(); ++column)
      values.push_back(rows.value(index / stride % rows.size(), column));
  }
  return values;
}

Items::Words Items::words(std::size_t index) const {
  return command_.fill(values(index), only_kind_ == Kind::array ? index + 1 : number(index));
}

Items::Words Items::variables(std::size_t index) const {
  if (!array_column_) return {};
  return {"SLURM_ARRAY_TASK_ID=" + values(index)[*array_column_]};
}

std::string Items::tag(std::size_t index) const { return printable(join(values(index), " ")); }

std::string Items::name(std::size_t index) const {
  if (only_kind_ == Kind::array) return fmt::format("item {}", number(index));
  const bool is_line = only_kind_ == Kind::lines || only_kind_ == Kind::commands;
  const char* other = only_kind_ == Kind::table ? "row" : "item";
  return fmt::format("{} {} ({})", is_line ? "line" : other, number(index),
                     quote(join(values(index), " ")));
}

}  // namespace fallow::cli
