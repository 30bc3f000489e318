#pragma once

#include <map>
#include <string>
#include <string_view>

/// Everything that reads a length, an index or an offset from another process. A target may throw
/// a fallow::Error; any other end is a bug.
namespace fallow::fuzz {

using Target = void (*)(std::string_view input);

const std::map<std::string, Target>& targets();
/// Returns whether the input was accepted.
bool run(Target target, std::string_view input);

// In channels.cpp. The input's first byte chooses shared memory or a network.
void frames_to_worker(std::string_view input);
void frames_to_client(std::string_view input);

/// Takes a value from the front of the input, padded with zeros.
template <class T>
T take(std::string_view& input) {
  T value{};
  input.remove_prefix(input.copy(reinterpret_cast<char*>(&value), sizeof value));
  return value;
}

}  // namespace fallow::fuzz
