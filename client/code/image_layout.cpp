#include "client/code/image_layout.hpp"

#include <fcntl.h>
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/locations.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::image {
namespace {

using nlohmann::json;

constexpr const char* kMendIt = "Build or copy the image again";
const std::map<std::string, std::string> kOciArchitectures{{"x86_64", "amd64"},
                                                           {"aarch64", "arm64"}};

Fd open_part(const std::filesystem::path& path) {
  Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file)
    fail(ErrorCode::bad_code, "cannot open {}: {}. {}", quote(path.string()), errno_text(),
         kMendIt);
  return file;
}

std::string read_part(const std::filesystem::path& path) {
  return read_all(open_part(path).get(), limits::kImageMetadata, quote(path.string()));
}

/// It becomes part of a path, here and on the nodes.
std::string digest_in(const std::string& text) {
  constexpr std::string_view kPrefix = "sha256:";
  if (text.starts_with(kPrefix) && is_sha256(text.substr(kPrefix.size())))
    return text.substr(kPrefix.size());
  fail(ErrorCode::bad_code, "{} is no SHA-256 digest. {}", quote(text), kMendIt);
}

std::string read_blob(const OciReference& place, const json& descriptor) {
  const std::string digest = digest_in(descriptor.at("digest"));
  std::string bytes = read_part(place.blob(digest));
  if (sha256(bytes) != digest)
    fail(ErrorCode::bad_code, "its blob {:.12} does not match its digest. {}", digest, kMendIt);
  return bytes;
}

/// A list that is null or absent is empty.
json list_in(const json& object, const char* key) {
  return object.is_object() && object.contains(key) && object.at(key).is_array() ? object.at(key)
                                                                                 : json::array();
}

std::string tag_of(const json& entry) {
  return entry.value("/annotations/org.opencontainers.image.ref.name"_json_pointer, "");
}

json find_tagged(const json& index, const std::string& tag) {
  const json entries = list_in(index, "manifests");
  if (tag.empty() && entries.size() == 1) return entries.front();
  std::vector<std::string> tags;
  for (const json& entry : entries) {
    tags.push_back(tag_of(entry));
    if (tags.back() == (tag.empty() ? "latest" : tag)) return entry;
  }
  fail(ErrorCode::bad_code, "it has no tag {}. Write oci:PATH:TAG, with one of: {}",
       quote(tag.empty() ? "latest" : tag), printable(join(tags, ", ")));
}

json find_platform(const json& index) {
  for (const json& entry : list_in(index, "manifests")) {
    if (entry.value("/platform/architecture"_json_pointer, "") ==
        oci_architecture(own_architecture()))
      return entry;
  }
  fail(ErrorCode::bad_code, "it has no image for the architecture {}", own_architecture());
}

void read_config(Image& image, const json& manifest) {
  image.config = read_blob(image.place, manifest.at("config"));
  const json config = json::parse(image.config);
  image.architecture = config.at("architecture");
  for (const auto& [ours, theirs] : kOciArchitectures) {
    if (image.architecture == theirs) image.architecture = ours;
  }
  const json diff_ids = list_in(config.at("rootfs"), "diff_ids");
  for (const json& layer : list_in(manifest, "layers")) {
    image.layers.push_back({digest_in(layer.at("digest")), layer.at("size"), layer.at("mediaType"),
                            digest_in(diff_ids.at(image.layers.size()))});
  }
  if (image.layers.size() > limits::kLayers)
    fail(ErrorCode::limit_exceeded, "it has more than {} layers. Squash them", limits::kLayers);
  const json settings = config.value("config", json::object());
  image.environment = list_in(settings, "Env");
  if (settings.contains("Labels") && settings.at("Labels").contains(kDescriptionLabel))
    image.description = Description::parse(settings.at("Labels").at(kDescriptionLabel));
}

}  // namespace

bool is_reference(std::string_view code) {
  return code.starts_with("oci:") || code.starts_with("docker://");
}

OciReference OciReference::parse(const std::string& reference) {
  const std::vector<std::string> parts = split(reference, ':');
  if (parts.size() < 2 || parts[0] != "oci" || parts[1].empty())
    fail(ErrorCode::invalid_argument, "{} is no image in a folder. Write oci:PATH or oci:PATH:TAG",
         quote(reference));
  return {expand_home(parts[1]), join({parts.begin() + 2, parts.end()}, ":")};
}

std::string OciReference::reference() const {
  return "oci:" + folder.string() + (tag.empty() ? "" : ":" + tag);
}

Image Image::read(const OciReference& place) {
  std::error_code ignored;
  if (!exists(place.folder / "index.json", ignored))
    fail(ErrorCode::bad_code, "there is no OCI image in {}. Make one with `fallow image build`",
         quote(place.folder.string()));
  try {
    Image image{place};
    json descriptor = find_tagged(json::parse(read_part(place.folder / "index.json")), place.tag);
    image.place.tag = tag_of(descriptor);
    json manifest = json::parse(read_blob(place, descriptor));
    if (manifest.contains("manifests")) {
      descriptor = find_platform(manifest);
      manifest = json::parse(read_blob(place, descriptor));
    }
    image.digest = digest_in(descriptor.at("digest"));
    read_config(image, manifest);
    return image;
  } catch (const json::exception& failure) {
    fail(ErrorCode::bad_code, "its metadata is damaged ({}). {}", printable(failure.what()),
         kMendIt);
  }
}

const Description& Image::described() const {
  if (description) return *description;
  fail(
      ErrorCode::bad_code,
      "it has no functions, as Fallow did not build it. Give it to `fallow image build` as --base");
}

Fd Image::open_layer(const Layer& layer) const {
  Fd file = open_part(place.blob(layer.digest));
  if (const Bytes size = file_size(file.get()); size != layer.size) {
    fail(ErrorCode::bad_code, "its layer {:.12} is {}: it has {} bytes, and should have {}. {}",
         layer.digest, size < layer.size ? "truncated" : "too long", size, layer.size, kMendIt);
  }
  return file;
}

std::string own_architecture() {
  utsname names{};
  uname(&names);
  return names.machine;
}

std::string oci_architecture(const std::string& architecture) {
  return kOciArchitectures.contains(architecture) ? kOciArchitectures.at(architecture)
                                                  : architecture;
}

}  // namespace fallow::image
