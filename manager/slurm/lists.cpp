#include "manager/slurm/lists.hpp"

#include <utility>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::manager::slurm {
namespace {

constexpr std::size_t kLongestList = 1'000'000;

bool is_nothing(std::string_view text) { return text.empty() || text == "(null)"; }

[[noreturn]] void refuse_list(std::string_view text) {
  fail(ErrorCode::protocol, "Slurm printed {}, which is no list that this release can read",
       quote(text));
}

/// Visits each number of "0-3,08", with the digits that it is padded to.
void each_number(std::string_view text, const auto& visit) {
  std::size_t count = 0;
  for (const std::string& range : split(text, ',')) {
    const auto ends = split(range, '-');
    const auto first = to_number<unsigned>(ends.front());
    const auto last = to_number<unsigned>(ends.back());
    if (!first || !last || *last < *first || ends.size() > 2) refuse_list(text);
    count += std::size_t{*last - *first} + 1;
    if (count > kLongestList) refuse_list(text);
    for (std::uint64_t number = *first; number <= *last; ++number)
      visit(static_cast<unsigned>(number), ends.front().size());
  }
}

}  // namespace

std::set<std::string> parse_names(std::string_view text) {
  if (is_nothing(text)) return {};
  const auto names = split(text, ',');
  return {names.begin(), names.end()};
}

std::set<unsigned> parse_ids(std::string_view text) {
  std::set<unsigned> ids;
  if (!is_nothing(text))
    each_number(text, [&](unsigned id, std::size_t /*digits*/) { ids.insert(id); });
  return ids;
}

std::vector<std::string> parse_hosts(std::string_view text) {
  std::vector<std::string> hosts;
  if (is_nothing(text)) return hosts;
  std::vector<std::string> stems{""};
  for (std::string_view rest = text;;) {
    const std::size_t stop = rest.find_first_of(",[");
    for (std::string& stem : stems) stem += rest.substr(0, stop);
    if (stop == std::string_view::npos || rest[stop] == ',') {
      hosts.insert(hosts.end(), stems.begin(), stems.end());
      if (stop == std::string_view::npos) return hosts;
      stems = {""};
      rest.remove_prefix(stop + 1);
      continue;
    }
    const std::size_t close = rest.find(']', stop);
    if (close == std::string_view::npos) refuse_list(text);
    for (const std::string& stem : std::exchange(stems, {})) {
      each_number(rest.substr(stop + 1, close - stop - 1),
                  [&](unsigned number, std::size_t digits) {
                    if (hosts.size() + stems.size() >= kLongestList) refuse_list(text);
                    stems.push_back(fmt::format("{}{:0{}}", stem, number, digits));
                  });
    }
    rest.remove_prefix(close + 1);
  }
}

}  // namespace fallow::manager::slurm
