#include "common/base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "common/base/datetime.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::log {
namespace {

constexpr int kJsonVersion = 1;

std::unique_ptr<spdlog::logger> text_logger;
std::unique_ptr<spdlog::logger> json_logger;
std::string own_node;
std::atomic<Level> least_level{Level::info};
std::atomic<bool> uses_json{false};

spdlog::level::level_enum convert(Level level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  return kLevels.at(static_cast<std::size_t>(level));
}

std::unique_ptr<spdlog::logger> make_logger(const std::string& program, const char* pattern) {
  auto logger =
      std::make_unique<spdlog::logger>(program, std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_pattern(pattern);
  logger->set_level(spdlog::level::debug);
  return logger;
}

std::string json_line(Level level, const About& about, const std::string& message) {
  constexpr std::array kNames{"debug", "info", "warning", "error"};
  nlohmann::ordered_json line{{"version", kJsonVersion},
                              {"time", format_utc(unix_milliseconds())},
                              {"level", kNames.at(static_cast<std::size_t>(level))},
                              {"program", json_logger->name()}};
  const std::string& node = about.node.empty() ? own_node : about.node;
  if (!node.empty()) line["node"] = printable(node);
  if (!about.lease.empty()) line["lease"] = printable(about.lease);
  line["message"] = printable(message, "\n\t");
  return line.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Level parse_level(const std::string& name) {
  const std::string wanted = lower(name);
  if (wanted == "debug") return Level::debug;
  if (wanted == "info") return Level::info;
  if (wanted == "warning" || wanted == "warn") return Level::warning;
  if (wanted == "error") return Level::error;
  fail(ErrorCode::invalid_argument,
       "there is no level {}. Choose from: debug, info, warning, error", quote(name));
}

void start(const std::string& program, const std::string& node) {
  text_logger = make_logger(program, "%Y-%m-%dT%H:%M:%S.%e%z %n %l: %v");
  json_logger = make_logger(program, "%v");
  own_node = node;
}

void set_style(Style style) {
  least_level = style.least;
  uses_json = style.as_json;
}

bool is_json() { return json_logger && uses_json; }

void write(Level level, const About& about, const std::string& message) {
  if (!text_logger || level < least_level) return;
  const bool as_json = uses_json;
  const std::string line = as_json ? json_line(level, about, message) : printable(message);
  (as_json ? json_logger : text_logger)->log(convert(level), spdlog::string_view_t(line));
}

}  // namespace fallow::log
