#pragma once

#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

#include "common/base/handle.hpp"

namespace fallow::python {

/// While it lasts, errors give this name to the calls whose input begins with the same serial
/// number as `head`. It needs no GIL, since the library asks under its own locks.
class CallName : NonMovable {
 public:
  /// With no name, each call ends with its own, and then a byte for the length of that.
  CallName(std::string_view head, std::string name) : serial_(serial_in(head)) {
    const std::lock_guard lock(registry().mutex);
    registry().names[serial_] = std::move(name);
  }
  ~CallName() {
    const std::lock_guard lock(registry().mutex);
    registry().names.erase(serial_);
  }

  /// For Binding::name_call.
  static std::string find(std::uint16_t /*function*/, std::span<const std::byte> bytes) {
    std::string_view input(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    const std::lock_guard lock(registry().mutex);
    const auto found = registry().names.find(serial_in(input));
    if (input.empty() || found == registry().names.end()) return "";
    if (!found->second.empty()) return found->second;
    const auto length = static_cast<unsigned char>(input.back());
    input.remove_suffix(1);
    return length > input.size() ? "" : std::string(input.substr(input.size() - length));
  }

 private:
  struct Registry {
    std::mutex mutex;
    std::unordered_map<std::uint64_t, std::string> names;
  };

  /// Never destroyed: calls may fail as the interpreter exits.
  static Registry& registry() {
    static auto* all = new Registry();
    return *all;
  }
  static std::uint64_t serial_in(std::string_view input) {
    std::uint64_t serial = 0;
    input.copy(reinterpret_cast<char*>(&serial), sizeof serial);
    return serial;
  }

  std::uint64_t serial_;
};

}  // namespace fallow::python
