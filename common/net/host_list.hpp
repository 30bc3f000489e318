#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

/// Lists with ranges, as Slurm writes them.
namespace fallow {

/// Visits each number of "0-3,08", with the digits that it is padded to. Returns false if the text
/// is malformed, or has more than `most`.
bool each_number(std::string_view text, std::size_t most,
                 const std::function<void(unsigned number, std::size_t digits)>& visit);

/// "n[01-03,7],rack[1-2]-gpu[0-1]". Likewise, it may give nothing.
std::optional<std::vector<std::string>> expand_hosts(std::string_view text, std::size_t most);

/// Two lists of this many, with names of any usual length, fit one request to the manager.
inline constexpr std::size_t kMostInARequest = 1024;
inline constexpr std::size_t kMostInAFile = 100'000;

/// The names in lists that a person has typed, each once and in order. `what` is for errors.
std::vector<std::string> read_hosts(const std::vector<std::string>& lists, std::string_view what,
                                    std::size_t most = kMostInARequest);

/// A node that is a Slurm job's part of a host is HOST.JOB, and answers to HOST too.
std::string host_of_node(const std::string& node);

bool names_node(const auto& names, const std::string& node) {
  if (names.empty()) return false;
  const auto has = [&](const std::string& name) {
    if constexpr (requires { names.contains(name); }) {
      return names.contains(name);
    } else {
      return std::ranges::find(names, name) != names.end();
    }
  };
  return has(node) || has(host_of_node(node));
}

}  // namespace fallow
