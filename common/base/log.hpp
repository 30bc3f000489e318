#pragma once

#include <fmt/core.h>

#include <string>

/// The daemons' log, on standard error. Every line is made printable, so users' text stays text.
namespace fallow::log {

enum class Level { debug, info, warning, error };

struct Style {
  Level least = Level::info;
  bool as_json = false;
};

/// What a line is about. Text leaves that to the message, and JSON has a field for each.
struct About {
  std::string lease{};
  std::string node{};
};

/// Throws unless `name` is one of the levels.
Level parse_level(const std::string& name);
/// Every line is about `node`, unless it names another.
void start(const std::string& program, const std::string& node);
void set_style(Style style);
bool is_json();
void write(Level level, const About& about, const std::string& message);

template <Level level>
struct Writer {
  template <class... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) const {
    write(level, {}, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void operator()(const About& about, fmt::format_string<Args...> format, Args&&... args) const {
    write(level, about, fmt::format(format, std::forward<Args>(args)...));
  }
};

inline constexpr Writer<Level::debug> debug;
inline constexpr Writer<Level::info> info;
inline constexpr Writer<Level::warning> warning;
inline constexpr Writer<Level::error> error;

}  // namespace fallow::log
