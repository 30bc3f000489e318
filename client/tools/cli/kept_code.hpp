#pragma once

#include <map>

#include "client/code/code_file.hpp"

/// The copy of its code that a detached map or a named function has.
namespace fallow::cli {

/// The paths of the libraries that it links, other than the system's, by their names.
std::map<std::string, std::string> dependencies_of(const client::CodeFile& code);

/// With the libraries that the user has built, which it links.
void keep_code(const LeaseOptions& lease, const std::string& folder);
/// Has the workers find those.
void use_kept_libraries(LeaseOptions& lease, const std::string& folder);

}  // namespace fallow::cli
