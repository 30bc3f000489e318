#pragma once

#include <optional>
#include <string>

/// The cluster's key: whoever holds it may run code on every node.
namespace fallow::rpc {

/// What a key file holds: its format's name and version, then the key.
std::string new_key_text();

/// Returns nothing if there is no such file. Throws if others can read it, or it is malformed.
std::optional<std::string> read_key(const std::string& path);

/// Makes the file, and its folder, unless it exists. Returns whether it did.
bool make_key(const std::string& path);

}  // namespace fallow::rpc
