#pragma once

#include "common/image/needs.hpp"

namespace fallow::image {

struct Option {
  std::string name;
  Needs needs{};
  /// For the image's build script.
  std::vector<std::string> arguments{};

  auto operator<=>(const Option&) const = default;
};

/// Something that code can be specialised in, such as its SIMD level. One without a name has one
/// option: what the code needs in any case.
struct Point {
  std::string name;
  std::vector<Option> options{};  ///< Best first.

  auto operator<=>(const Point&) const = default;
};

using Points = std::vector<Point>;
/// An option for each point, written "simd=avx2,openmp=on".
using Variant = std::map<std::string, std::string>;

std::string to_text(const Variant& variant);
/// A point's name may be left out where only it has that option. Throws, and lists what there is.
Variant parse_variant(const std::string& text, const Points& points);
/// Leaves the points that `pin` names only that option.
Points pinned(Points points, const Variant& pin);

/// Why a node cannot run the code at all; empty if it can.
std::string why_unfit(const Points& points, const Features& features);
/// For each point, the `preferred` option if the node can run it, or else the best that it can.
/// Throws if there is none.
Variant choose(const Points& points, const Features& features, const Variant& preferred = {});

/// The variant's options, point by point.
std::vector<Option> options_of(const Points& points, const Variant& variant);

}  // namespace fallow::image
