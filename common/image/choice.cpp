#include "common/image/choice.hpp"

#include <algorithm>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::image {
namespace {

bool has_option(const Variant& variant, const Point& point, const Option& option) {
  return variant.contains(point.name) && variant.at(point.name) == option.name;
}

std::string why_no_option(const Point& point, const Features& features) {
  std::vector<std::string> reasons;
  for (const Option& option : point.options) {
    std::string why = why_unmet(option.needs, features);
    if (why.empty()) return "";
    reasons.push_back(
        point.name.empty() ? why : fmt::format("for {}={} {}", point.name, option.name, why));
  }
  return reasons.empty() ? point.name + " has no option" : printable(join(reasons, "; "));
}

}  // namespace

std::string to_text(const Variant& variant) {
  std::vector<std::string> parts;
  for (const auto& [point, option] : variant) parts.push_back(join({point, option}, "="));
  return join(parts, ",");
}

Variant parse_variant(const std::string& text, const Points& points) {
  Variant variant;
  for (const std::string& part : split(lower(text), ',')) {
    std::string word = part;
    std::erase(word, ' ');
    if (word.empty()) continue;
    std::vector<std::string> all;
    Variant found;
    for (const Point& point : points) {
      for (const Option& option : point.name.empty() ? std::vector<Option>() : point.options) {
        all.push_back(point.name + "=" + option.name);
        if (word == lower(all.back()) || word == lower(option.name))
          found[point.name] = option.name;
      }
    }
    if (found.size() != 1) {
      fail(ErrorCode::invalid_argument, "{} is {} of the image. Choose from: {}", quote(word),
           found.empty() ? "no variant" : "more than one variant", printable(join(all, ", ")));
    }
    found.merge(variant);
    variant = std::move(found);
  }
  return variant;
}

Points pinned(Points points, const Variant& pin) {
  for (Point& point : points) {
    if (pin.contains(point.name))
      std::erase_if(point.options,
                    [&](const Option& option) { return !has_option(pin, point, option); });
  }
  return points;
}

std::string why_unfit(const Points& points, const Features& features) {
  for (const Point& point : points) {
    if (std::string why = why_no_option(point, features); !why.empty()) return why;
  }
  return "";
}

Variant choose(const Points& points, const Features& features, const Variant& preferred) {
  if (const std::string why = why_unfit(points, features); !why.empty())
    throw Error(ErrorCode::never_fits, why);
  Variant variant;
  for (const Point& point : points) {
    for (const Option& option : point.options) {
      const bool is_better = !variant.contains(point.name) || has_option(preferred, point, option);
      if (!point.name.empty() && is_better && why_unmet(option.needs, features).empty())
        variant[point.name] = option.name;
    }
  }
  return variant;
}

std::vector<Option> options_of(const Points& points, const Variant& variant) {
  std::vector<Option> options;
  for (const Point& point : points) {
    std::ranges::copy_if(point.options, std::back_inserter(options), [&](const Option& option) {
      return point.name.empty() || has_option(variant, point, option);
    });
  }
  return options;
}

}  // namespace fallow::image
