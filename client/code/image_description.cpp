#include "client/code/image_description.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::image {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Option, name, needs, arguments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Point, name, options)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Description, kind, functions, points, own_layer, builds_in_base,
                                   tuned, units, distinct_units)

Description Description::parse(const std::string& json) {
  Description description;
  try {
    const auto tree = nlohmann::json::parse(json);
    if (const int version = tree.at("version"); version != kVersion)
      fail(ErrorCode::bad_code,
           "it has format {}, from a later release, and this one reads {}. Upgrade Fallow", version,
           kVersion);
    description = tree;
  } catch (const nlohmann::json::exception& failure) {
    fail(ErrorCode::bad_code, "its description is damaged ({}). Build it again",
         printable(failure.what()));
  }
  if (std::ranges::count(kKinds, description.kind) == 0)
    fail(ErrorCode::bad_code, "its kind, {}, is from a later release. Upgrade Fallow",
         quote(description.kind));
  if (description.functions.empty() || description.functions.size() > limits::kFunctions)
    fail(ErrorCode::bad_code, "it must have 1 to {} functions", limits::kFunctions);
  std::ranges::sort(description.functions);
  return description;
}

std::string Description::json() const {
  nlohmann::json tree = *this;
  tree["version"] = kVersion;
  return tree.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Variant Description::variant_for(const Points& allowed, const Features& features) const {
  const auto record = tuned.find(features.contains("kind") ? features.at("kind") : "");
  return choose(allowed, features, record == tuned.end() ? Variant() : record->second);
}

std::vector<std::string> Description::build_arguments(const Variant& variant,
                                                      const Features& features) const {
  if (kind == "binary") return {};
  std::vector<std::string> arguments{"variant:" + folder_of(variant)};
  for (const Option& option : options_of(points, variant))
    std::ranges::copy(option.arguments, std::back_inserter(arguments));
  if (features.contains("cuda.sm"))
    arguments.push_back("sm:" + join(split(features.at("cuda.sm"), ' '), ";"));
  return arguments;
}

std::string folder_of(const Variant& variant) {
  std::vector<std::string> options;
  for (const auto& [point, option] : variant) options.push_back(option);
  return options.empty() ? "only" : join(options, "+");
}

}  // namespace fallow::image
