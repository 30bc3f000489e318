#pragma once

#include <map>
#include <string>
#include <vector>

/// What code needs of a node, and what a node has. docs/images.md lists the names.
namespace fallow::image {

/// By name. The value is a version or a text, and empty for what is simply there.
using Features = std::map<std::string, std::string>;
/// Each is "avx2", "clang>=19", "arch=x86_64" or "cuda 12.4 sm_80 compute_90".
using Needs = std::vector<std::string>;

/// Passes a need through, or throws if it is malformed.
std::string check_need(const std::string& need);
/// With each x86-64-vN replaced by its parts.
Needs without_levels(const Needs& needs);
/// What the node lacks, as a clause; empty if it has all.
std::string why_unmet(const Needs& needs, const Features& features);

/// "12.4" as {12, 4}, up to the first thing that is no number.
std::vector<unsigned> version_in(std::string_view text);

}  // namespace fallow::image
