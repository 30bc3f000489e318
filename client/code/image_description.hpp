#pragma once

#include <array>
#include <cstdint>

#include "common/image/choice.hpp"

namespace fallow::image {

/// The label of an OCI config that holds the description.
inline constexpr const char* kDescriptionLabel = "org.fallow.description";

inline constexpr std::array kKinds{"binary", "source", "ir", "wasm"};

/// What a node compiles a module with.
inline Needs needs_of_modules() { return {"cc", "simde", "wasm2c"}; }

/// What Fallow adds to an OCI image. docs/protocol.md has the stored form.
struct Description {
  static constexpr int kVersion = 1;

  std::string kind{};                    ///< One of kKinds.
  std::vector<std::string> functions{};  ///< In order.
  Points points{};
  /// The diff id of the layer that has /fallow, and nothing else.
  std::string own_layer{};
  /// Its base has the compiler, and so the node's is not used.
  bool builds_in_base = false;
  /// The fastest variant, by kind of node.
  std::map<std::string, Variant> tuned{};
  // Of an IR image: over all of its variants, and stored.
  std::uint64_t units = 0;
  std::uint64_t distinct_units = 0;

  static Description parse(const std::string& json);
  [[nodiscard]] std::string json() const;
  [[nodiscard]] bool is_wasm() const { return kind == "wasm"; }

  /// What a node would run. `allowed` are the points, less what a lease has ruled out.
  [[nodiscard]] Variant variant_for(const Points& allowed, const Features& features) const;
  /// For /fallow/build. A binary image has none.
  [[nodiscard]] std::vector<std::string> build_arguments(const Variant& variant,
                                                         const Features& features) const;
};

/// The folder below /fallow/variants that has a variant's library, or its part of the build script.
std::string folder_of(const Variant& variant);

}  // namespace fallow::image
