#pragma once

#include <filesystem>
#include <optional>

#include "client/code/image_description.hpp"
#include "common/base/fd.hpp"
#include "common/base/units.hpp"

/// Reads images in the OCI image layout.
namespace fallow::image {

/// Whether a CODE argument names an image, and not a library.
bool is_reference(std::string_view code);

/// "oci:PATH", or "oci:PATH:TAG".
struct OciReference {
  std::filesystem::path folder;
  std::string tag{};

  static OciReference parse(const std::string& reference);
  [[nodiscard]] std::string reference() const;
  [[nodiscard]] std::filesystem::path blob(const std::string& digest) const {
    return folder / "blobs/sha256" / digest;
  }
};

/// Digests are SHA-256, in hexadecimal.
struct Layer {
  std::string digest;
  Bytes size = 0;
  std::string media_type{};
  std::string diff_id{};
};

struct Image {
  OciReference place;          ///< With the tag that it has, if any.
  std::string digest{};        ///< Of its manifest.
  std::string architecture{};  ///< As uname has it.
  std::string config{};        ///< Its JSON.
  std::vector<std::string> environment{};
  std::vector<Layer> layers{};
  std::optional<Description> description{};

  /// Checks all but the layers' digests, and throws `bad_code` for what is wrong.
  static Image read(const OciReference& place);
  /// Throws if Fallow did not build it.
  [[nodiscard]] const Description& described() const;
  /// Throws unless it has the layer's size.
  [[nodiscard]] Fd open_layer(const Layer& layer) const;
};

/// This machine's, as uname has it.
std::string own_architecture();
std::string oci_architecture(const std::string& architecture);

}  // namespace fallow::image
