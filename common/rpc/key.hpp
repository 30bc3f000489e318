#pragma once

#include <optional>
#include <string>

/// The cluster's key: whoever holds it may run code on every node.
namespace fallow::rpc {

/// What a key file holds: its format's name and version, then the key.
std::string new_key_text();

/// Returns nothing if there is no such file. Throws if others can read it, or it is malformed.
std::optional<std::string> read_key(const std::string& path);
/// The key in what a key file holds. `origin` names it in errors.
std::string parse_key(std::string_view text, const std::string& origin);

/// How `fallow up` hands its key to other nodes, with which it may share no file.
inline constexpr const char* kKeyVariable = "FALLOW_KEY";

/// Makes the file, and its folder, unless it exists. Returns whether it did.
bool make_key(const std::string& path);

}  // namespace fallow::rpc
