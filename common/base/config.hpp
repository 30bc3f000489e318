#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "common/base/fail.hpp"
#include "common/base/units.hpp"

namespace fallow {

/// A TOML file, read key by key. A key that is absent leaves its variable alone, so the defaults
/// live in the settings' own structs. Errors name the file, the line and the key.
class Config {
 public:
  static constexpr std::int64_t kVersion = 1;

  /// A config with no keys.
  Config() = default;
  static Config load(const std::string& path);
  static Config parse(std::string_view text, const std::string& path);

  void read(const std::string& key, std::string& value);
  void read(const std::string& key, bool& value);
  void read(const std::string& key, int& value, int least, int most);
  void read(const std::string& key, Duration& value, Duration least);
  /// A list, or one string with commas.
  void read(const std::string& key, std::vector<std::string>& values);
  /// One of `choices`, whatever its case. The first is the default.
  std::string read_choice(const std::string& key, const std::vector<std::string>& choices);
  void read_bytes(const std::string& key, Bytes& value);
  /// A relative path starts at the file's folder.
  void read_path(const std::string& key, std::string& path);

  /// The names of the tables directly below `table`.
  [[nodiscard]] std::set<std::string> tables_in(const std::string& table) const;

  /// Runs a check of `key`'s value, and adds the key's place to what it throws.
  template <class Check>
  void check(const std::string& key, const Check& check) const {
    try {
      check();
    } catch (const Error& error) {
      refuse(key, error.what());
    }
  }

  /// Those that only one of the two has, or to which they give different values.
  [[nodiscard]] std::vector<std::string> keys_unlike(const Config& other) const;

  /// Refuses any key that nothing has read.
  void finish() const;

 private:
  friend class ConfigLoader;

  using Value =
      std::variant<std::monostate, std::string, std::int64_t, bool, std::vector<std::string>>;
  struct Entry {
    Value value;
    unsigned line = 0;
  };

  const Value* find(const std::string& key);
  std::optional<std::string> find_scalar(const std::string& key, std::string_view expected);
  [[noreturn]] void refuse(const std::string& key, std::string_view problem) const;

  std::string path_;
  std::map<std::string, Entry> entries_;
  std::vector<std::string> known_;
};

/// A string as TOML writes it.
std::string toml_string(std::string_view text);

}  // namespace fallow
