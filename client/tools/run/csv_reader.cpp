#include "client/tools/run/csv_reader.hpp"

#include <algorithm>
#include <boost/spirit/home/x3/char.hpp>
#include <boost/spirit/home/x3/core.hpp>
#include <boost/spirit/home/x3/directive/raw.hpp>
#include <boost/spirit/home/x3/operator.hpp>

#include "common/base/text.hpp"

namespace fallow::cli {

bool CsvReader::next(Row& row) {
  namespace x3 = boost::spirit::x3;
  const auto add_plain = [&](const auto& context) {
    row.push_back({{x3::_attr(context).begin(), x3::_attr(context).end()}, false});
  };
  const auto add_quoted = [&](const auto& context) {
    add_plain(context);
    row.back() = {replace_all(std::move(row.back().text), "\"\"", "\""), true};
  };
  const auto mark = x3::lit('"');
  const auto separator = x3::lit(separator_);
  const auto blanks = *(x3::lit(' ') - separator);
  const auto quoted = mark >> x3::raw[*(~mark | (mark >> mark))][add_quoted] >> mark;
  const auto plain = x3::raw[*(~x3::lit('\n') - separator)][add_plain];
  const auto cell = (blanks >> quoted >> blanks) | (!(blanks >> mark) >> plain);
  const auto record = (cell % separator) >> x3::lit('\n');
  while (!rest_.empty()) {
    row.clear();
    line_ = next_line_;
    const char* end = rest_.data();
    if (!x3::parse(end, rest_.data() + rest_.size(), record)) return false;
    next_line_ += static_cast<std::size_t>(std::count(rest_.data(), end, '\n'));
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    if (std::ranges::any_of(row, [](const Cell& each) { return !trim(each.text).empty(); }))
      return true;
  }
  return false;
}

}  // namespace fallow::cli
