#pragma once

#include <set>
#include <string>
#include <vector>

/// Slurm's ways of writing lists. In each, "(null)" is an empty one. What is malformed throws.
namespace fallow::manager::slurm {

/// "a,b".
std::set<std::string> parse_names(std::string_view text);
/// "0-3,8".
std::set<unsigned> parse_ids(std::string_view text);
/// "n[01-03,7],rack[1-2]-gpu[0-1]".
std::vector<std::string> parse_hosts(std::string_view text);

}  // namespace fallow::manager::slurm
