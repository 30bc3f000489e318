#pragma once

#include "common/image/needs.hpp"

namespace fallow::pack {

/// The features of each of the cluster's nodes that has an executor, by name.
std::map<std::string, image::Features> features_of_nodes();

}  // namespace fallow::pack
