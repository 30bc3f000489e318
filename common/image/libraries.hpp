#pragma once

#include <map>
#include <string>
#include <vector>

/// The shared libraries that code needs.
namespace fallow::image {

/// The parts of each must all come from one system.
enum class Family { glibc, cxx, gpu_driver, other };

Family family_of(std::string_view soname);
/// Whether it belongs with a node's RDMA drivers.
bool is_of_verbs(std::string_view soname);
/// Those that a program may load, whether or not it links them.
std::vector<std::string> members_of(Family family);

/// Paths by soname, from what `ldd` prints. That of a library that was not found is empty.
std::map<std::string, std::string> parse_ldd(std::string_view text);

/// Those that a program of ours links, and those of `more` that this machine has, with all that
/// they need. The loader finds them, and runs nothing.
std::map<std::string, std::string> libraries_of(const std::string& program,
                                                const std::vector<std::string>& more);

/// Where distributions keep libraries.
std::vector<std::string> usual_library_folders();

}  // namespace fallow::image
