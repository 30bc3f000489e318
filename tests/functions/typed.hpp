#pragma once

#include <fallow/cereal.hpp>

namespace fallow::test {

struct Sample {
  std::string name;
  std::vector<double> values;

  bool operator==(const Sample&) const = default;
  template <class Archive>
  void serialize(Archive& archive) {
    archive(name, values);
  }
};

}  // namespace fallow::test
