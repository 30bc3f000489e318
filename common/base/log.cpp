#include "common/base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::log {
namespace {

std::unique_ptr<spdlog::logger> logger;

spdlog::level::level_enum convert(Level level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  return kLevels.at(static_cast<std::size_t>(level));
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

void start(const std::string& program, Level least) {
  logger =
      std::make_unique<spdlog::logger>(program, std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %n %l: %v");
  logger->set_level(convert(least));
}

void write(Level level, const std::string& message) {
  if (logger) logger->log(convert(level), spdlog::string_view_t(printable(message)));
}

}  // namespace fallow::log
