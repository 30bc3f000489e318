#include "client/tools/doctor/findings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/base/text.hpp"

namespace fallow::doctor {
namespace {

constexpr std::size_t kMostNamed = 5;

const char* name_of(Level level) {
  return std::array{"ok", "note", "warning", "fault"}.at(static_cast<std::size_t>(level));
}

std::string subject_of(std::vector<std::string> nodes) {
  const std::size_t count = nodes.size();
  if (count <= kMostNamed) return count == 0 ? "" : join(nodes, ", ") + ": ";
  nodes.resize(kMostNamed - 1);
  return fmt::format("{} and {} more: ", join(nodes, ", "), count - nodes.size());
}

}  // namespace

Finding finding_of(std::string check, Level level, const std::string& error,
                   std::string otherwise) {
  const std::size_t stop = error.rfind(". ");
  if (stop == std::string::npos || error.find('\n') != std::string::npos)
    return {std::move(check), level, error, std::move(otherwise)};
  return {std::move(check), level, error.substr(0, stop), error.substr(stop + 2)};
}

void Findings::add(Finding finding) {
  const auto twin = std::ranges::find_if(all_, [&](const Finding& old) {
    return !old.nodes.empty() && !finding.nodes.empty() && old.message == finding.message &&
           old.check == finding.check && old.remedy == finding.remedy;
  });
  if (twin == all_.end()) return all_.push_back(std::move(finding));
  std::ranges::move(finding.nodes, std::back_inserter(twin->nodes));
}

bool Findings::has_fault() const {
  return std::ranges::count(all_, Level::fault, &Finding::level) > 0;
}

bool Findings::has_fault_in(const std::set<std::string>& checks) const {
  return std::ranges::any_of(all_, [&](const Finding& finding) {
    return finding.level == Level::fault && checks.contains(finding.check);
  });
}

std::string Findings::text() const {
  const std::string indent = "\n" + std::string(24, ' ');
  std::string text;
  for (const Finding& finding : all_) {
    std::string lines = subject_of(finding.nodes) + finding.message;
    if (!finding.remedy.empty()) lines += "\n-> " + finding.remedy;
    text += fmt::format("{:9}{:15}{}\n",
                        finding.level == Level::fault ? "FAULT" : name_of(finding.level),
                        finding.check, join(split(printable(lines, "\n"), '\n'), indent));
  }
  const auto count = [this](Level level) {
    return counted(static_cast<std::uint64_t>(std::ranges::count(all_, level, &Finding::level)),
                   name_of(level));
  };
  return text + fmt::format("\n{}, {}\n", count(Level::fault), count(Level::warning));
}

std::string Findings::json() const {
  using Json = nlohmann::ordered_json;
  Json entries = Json::array();
  for (const Finding& finding : all_) {
    entries.push_back({{"check", finding.check},
                       {"level", name_of(finding.level)},
                       {"nodes", finding.nodes},
                       {"message", finding.message},
                       {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}});
  }
  return entries.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace fallow::doctor
