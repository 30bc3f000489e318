#include "common/net/host_list.hpp"

#include <set>
#include <utility>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow {

bool each_number(std::string_view text, std::size_t most,
                 const std::function<void(unsigned, std::size_t)>& visit) {
  std::size_t count = 0;
  for (const std::string& range : split(text, ',')) {
    const auto ends = split(trim(range), '-');
    const auto first = to_number<unsigned>(ends.front());
    const auto last = to_number<unsigned>(ends.back());
    if (!first || !last || *last < *first || ends.size() > 2) return false;
    count += std::size_t{*last - *first} + 1;
    if (count > most) return false;
    for (std::uint64_t number = *first; number <= *last; ++number)
      visit(static_cast<unsigned>(number), ends.front().size());
  }
  return true;
}

std::optional<std::vector<std::string>> expand_hosts(std::string_view text, std::size_t most) {
  std::vector<std::string> hosts;
  std::vector<std::string> stems{""};
  for (std::string_view rest = text;;) {
    const std::size_t stop = rest.find_first_of(",[ \t\r\n");
    for (std::string& stem : stems) stem += rest.substr(0, stop);
    if (stop == std::string_view::npos || rest[stop] != '[') {
      if (!stems.front().empty()) append(hosts, stems);
      if (hosts.size() > most) return {};
      if (stop == std::string_view::npos) return hosts;
      stems = {""};
      rest.remove_prefix(stop + 1);
      continue;
    }
    const std::size_t close = rest.find(']', stop);
    if (close == std::string_view::npos) return {};
    for (const std::string& stem : std::exchange(stems, {})) {
      const auto add = [&](unsigned number, std::size_t digits) {
        stems.push_back(fmt::format("{}{:0{}}", stem, number, digits));
      };
      if (!each_number(rest.substr(stop + 1, close - stop - 1), most - stems.size(), add))
        return {};
    }
    rest.remove_prefix(close + 1);
  }
}

std::vector<std::string> read_hosts(const std::vector<std::string>& lists, std::string_view what,
                                    std::size_t most) {
  const std::string text = join(lists, ",");
  auto hosts = expand_hosts(text, most);
  if (!hosts || (hosts->empty() && !lists.empty())) {
    fail(ErrorCode::invalid_argument,
         "{} is {}. Write a list such as a,b or n[01-16], of 1 to {} names", what, quote(text),
         most);
  }
  std::set<std::string> seen;
  std::erase_if(*hosts, [&](const std::string& host) { return !seen.insert(host).second; });
  return *hosts;
}

std::string host_of_node(const std::string& node) {
  const std::size_t dot = node.find_last_not_of("0123456789");
  const bool has_job = dot != std::string::npos && node[dot] == '.' && dot + 1 < node.size();
  return has_job ? node.substr(0, dot) : node;
}

}  // namespace fallow
