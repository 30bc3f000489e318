#include "manager/slurm/lists.hpp"

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/net/host_list.hpp"

namespace fallow::manager::slurm {
namespace {

constexpr std::size_t kLongestList = 1'000'000;

bool is_nothing(std::string_view text) { return text.empty() || text == "(null)"; }

[[noreturn]] void refuse_list(std::string_view text) {
  fail(ErrorCode::protocol, "Slurm printed {}, which is no list that this release can read",
       quote(text));
}

}  // namespace

std::set<std::string> parse_names(std::string_view text) {
  if (is_nothing(text)) return {};
  const auto names = split(text, ',');
  return {names.begin(), names.end()};
}

std::set<unsigned> parse_ids(std::string_view text) {
  std::set<unsigned> ids;
  const auto add = [&](unsigned id, std::size_t /*digits*/) { ids.insert(id); };
  if (!is_nothing(text) && !each_number(text, kLongestList, add)) refuse_list(text);
  return ids;
}

std::vector<std::string> parse_hosts(std::string_view text) {
  auto hosts = expand_hosts(is_nothing(text) ? "" : text, kLongestList);
  if (!hosts) refuse_list(text);
  return std::move(*hosts);
}

}  // namespace fallow::manager::slurm
