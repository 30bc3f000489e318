#pragma once

#include "common/image/choice.hpp"
#include "fallow/v1/image.pb.h"

namespace fallow::rpc {

using WirePoints = google::protobuf::RepeatedPtrField<v1::Point>;
using WireFeatures = google::protobuf::RepeatedPtrField<std::string>;

WirePoints to_wire(const image::Points& points);
/// Throws if a need is malformed.
image::Points from_wire(const WirePoints& points);

WireFeatures to_wire(const image::Features& features);
image::Features from_wire(const WireFeatures& features);

}  // namespace fallow::rpc
