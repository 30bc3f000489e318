#pragma once

#include <fmt/core.h>

#include <string>

/// The daemons' log, on standard error. Every line is made printable, so users' text stays text.
namespace fallow::log {

enum class Level { debug, info, warning, error };

/// Throws unless `name` is one of the levels.
Level parse_level(const std::string& name);
void start(const std::string& program, Level least);
void write(Level level, const std::string& message);

template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::debug, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace fallow::log
