#include "common/rpc/image_messages.hpp"

#include "common/base/text.hpp"

namespace fallow::rpc {

WirePoints to_wire(const image::Points& points) {
  WirePoints result;
  for (const image::Point& point : points) {
    v1::Point& added = *result.Add();
    added.set_name(printable(point.name));
    for (const image::Option& option : point.options) {
      v1::Point::Option& choice = *added.add_options();
      choice.set_name(printable(option.name));
      for (const std::string& need : option.needs) choice.add_needs(printable(need));
    }
  }
  return result;
}

image::Points from_wire(const WirePoints& points) {
  image::Points result;
  for (const v1::Point& point : points) {
    result.push_back({point.name()});
    for (const v1::Point::Option& option : point.options()) {
      image::Option& added = result.back().options.emplace_back(image::Option{option.name()});
      for (const std::string& need : option.needs()) added.needs.push_back(image::check_need(need));
    }
  }
  return result;
}

WireFeatures to_wire(const image::Features& features) {
  WireFeatures result;
  for (const auto& [name, value] : features)
    result.Add(printable(value.empty() ? name : join({name, value}, "=")));
  return result;
}

image::Features from_wire(const WireFeatures& features) {
  image::Features result;
  for (const std::string& entry : features) {
    const std::size_t equals = entry.find('=');
    result[entry.substr(0, equals)] = equals == std::string::npos ? "" : entry.substr(equals + 1);
  }
  return result;
}

}  // namespace fallow::rpc
