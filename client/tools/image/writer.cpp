#include "client/tools/image/writer.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kTagKey = "org.opencontainers.image.ref.name";

void each_piece(const fs::path& path, const std::function<void(std::string_view)>& visit) {
  const std::string action = "read " + quote(path.string());
  const Fd file(check_system(open(path.c_str(), O_RDONLY | O_CLOEXEC), action));
  std::string piece(kMiB, '\0');
  while (const ssize_t count = check_system(read(file.get(), piece.data(), piece.size()), action))
    visit({piece.data(), static_cast<std::size_t>(count)});
}

std::string digest_of_file(const fs::path& path) {
  Digest digest;
  each_piece(path, [&](std::string_view piece) { digest.add(piece); });
  return digest.finish();
}

/// A tar file, or one file compressed.
class Archive : NonMovable {
 public:
  Archive(const fs::path& path, bool is_tar) : path_(path) {
    if (is_tar) {
      check(archive_write_set_format_gnutar(archive_.get()));
    } else {
      check(archive_write_set_format_raw(archive_.get()));
      check(archive_write_add_filter_gzip(archive_.get()));
      check(archive_write_set_filter_option(archive_.get(), "gzip", "timestamp", nullptr));
      check(archive_write_set_bytes_in_last_block(archive_.get(), 1));
    }
    check(archive_write_open_filename(archive_.get(), path.c_str()));
  }

  /// With no time and no owner.
  void add(const fs::path& path, const std::string& name) {
    const Handle<archive_entry, archive_entry_free> entry(archive_entry_new());
    const bool is_folder = fs::is_directory(path);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_filetype(entry.get(), is_folder ? AE_IFDIR : AE_IFREG);
    archive_entry_set_perm(entry.get(), is_folder || (fs::status(path).permissions() &
                                                      fs::perms::owner_exec) != fs::perms::none
                                            ? 0755
                                            : 0644);
    archive_entry_set_size(entry.get(),
                           is_folder ? 0 : static_cast<la_int64_t>(fs::file_size(path)));
    check(archive_write_header(archive_.get(), entry.get()));
    if (!is_folder)
      each_piece(path, [&](std::string_view piece) {
        check(archive_write_data(archive_.get(), piece.data(), piece.size()));
      });
  }

  void finish() { check(archive_write_close(archive_.get())); }

 private:
  void check(la_ssize_t result) const {
    if (result >= 0 || result == ARCHIVE_WARN) return;
    fail(ErrorCode::system, "cannot write {}: {}", quote(path_.string()),
         errno_text(archive_errno(archive_.get())));
  }

  fs::path path_;
  Handle<archive, archive_write_free> archive_{archive_write_new()};
};

class Layout : NonMovable {
 public:
  explicit Layout(image::OciReference place) : place_(std::move(place)) {
    make_folder_for(place_.blob("any"));
    // Not the folder itself: NFS locks only what is open for writing.
    lock_.reset(
        check_system(open((place_.folder / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666),
                     "write to " + quote(place_.folder.string())));
    flock(lock_.get(), LOCK_EX);
    put(place_.folder / "oci-layout", R"({"imageLayoutVersion":"1.0.0"})");
  }
  ~Layout() { remove_tree(draft_); }

  void add_blob(const fs::path& file, const std::string& digest) {
    std::error_code ignored;
    if (fs::equivalent(file, place_.blob(digest), ignored)) return;
    copy_contents(file, draft_);
    fs::rename(draft_, place_.blob(digest));
  }

  void set_image(const std::vector<image::Layer>& layers, json config,
                 const image::Description& description) {
    config["config"]["Labels"][image::kDescriptionLabel] = description.json();
    json manifest{{"schemaVersion", 2},
                  {"mediaType", "application/vnd.oci.image.manifest.v1+json"},
                  {"config", add_json(config, "config")}};
    for (const image::Layer& layer : layers)
      manifest["layers"].push_back({{"mediaType", layer.media_type},
                                    {"digest", "sha256:" + layer.digest},
                                    {"size", layer.size}});
    json entry = add_json(manifest, "manifest");

    const fs::path index_path = place_.folder / "index.json";
    const json old =
        fs::exists(index_path) ? json::parse(read_file(index_path)) : json{{"schemaVersion", 2}};
    const json others = old.value("manifests", json::array());
    const auto tag_of = [](const json& other) {
      return other.value("annotations", json::object()).value(kTagKey, "");
    };
    const std::string tag = place_.tag.empty() ? "latest" : place_.tag;
    entry["annotations"][kTagKey] = tag;
    // Other tools leave a folder's only image without one.
    const bool replaces_all = place_.tag.empty() && others.size() == 1 && tag_of(others[0]).empty();
    json index = old;
    index["manifests"] = json::array({entry});
    std::ranges::copy_if(others, std::back_inserter(index["manifests"]),
                         [&](const json& other) { return !replaces_all && tag_of(other) != tag; });
    put(index_path, index.dump());
    remove_unused(old, index);
  }

 private:
  void put(const fs::path& path, const std::string& contents) {
    write_file(draft_, contents);
    fs::rename(draft_, path);
  }

  json add_json(const json& value, const char* kind) {
    const std::string text = value.dump();
    put(place_.blob(sha256(text)), text);
    return {{"mediaType", fmt::format("application/vnd.oci.image.{}.v1+json", kind)},
            {"digest", "sha256:" + sha256(text)},
            {"size", text.size()}};
  }

  void collect(const json& node, std::set<std::string>& digests) const {
    json children = node.value("manifests", json::array());
    for (const json& layer : node.value("layers", json::array()))
      digests.insert(layer.at("digest").get<std::string>());
    if (node.contains("config")) digests.insert(node.at("config").at("digest").get<std::string>());
    for (const json& child : children) {
      const std::string digest = child.at("digest");
      if (digests.insert(digest).second)
        collect(json::parse(read_file(place_.blob(split(digest, ':').back()))), digests);
    }
  }

  /// Only what the replaced image had. A lease that is running holds its layers open.
  void remove_unused(const json& old_index, const json& index) const {
    std::set<std::string> before;
    std::set<std::string> now;
    try {
      collect(old_index, before);
      collect(index, now);
    } catch (const std::exception&) {
      return;  // What cannot be read may need any of them.
    }
    for (const std::string& digest : before) {
      if (!now.contains(digest) && is_sha256(split(digest, ':').back()))
        remove_tree(place_.blob(split(digest, ':').back()));
    }
  }

  image::OciReference place_;
  fs::path draft_ = place_.folder / (".draft-" + random_hex(6));
  Fd lock_;
};

image::Layer write_layer(const fs::path& root, const fs::path& path) {
  const fs::path tar_path = path.string() + ".tar";
  Archive tar(tar_path, true);
  for (const fs::path& file : std::set<fs::path>(fs::recursive_directory_iterator(root), {}))
    tar.add(file, file.lexically_relative(root));
  tar.finish();
  Archive compressed(path, false);
  compressed.add(tar_path, "layer");
  compressed.finish();
  return {digest_of_file(path), fs::file_size(path), "application/vnd.oci.image.layer.v1.tar+gzip",
          digest_of_file(tar_path)};
}

}  // namespace

void check_output(const image::OciReference& place) {
  const std::string name = quote(place.folder.string());
  std::error_code ignored;
  if (fs::exists(place.folder, ignored) && !fs::exists(place.folder / "oci-layout", ignored) &&
      !(fs::is_directory(place.folder) && fs::is_empty(place.folder)))
    fail(ErrorCode::invalid_argument, "{} exists, and is no OCI image. Name a new folder", name);
  if (fs::exists(place.folder / "index.json", ignored) &&
      !json::accept(read_file(place.folder / "index.json")))
    fail(ErrorCode::invalid_argument,
         "the index of {} is damaged. Remove the folder, or name another", name);
  fs::path nearest = fs::absolute(place.folder);
  while (!fs::exists(nearest, ignored)) nearest = nearest.parent_path();
  if (access(nearest.c_str(), W_OK) != 0)
    fail(ErrorCode::invalid_argument, "cannot write to {}: {}. Name another folder", name,
         errno_text());
  if (place.tag.find_first_not_of(
          "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") != std::string::npos)
    fail(ErrorCode::invalid_argument, "{} cannot be a tag. Use letters, digits, _ - and .",
         quote(place.tag));
}

void start_layout(const image::OciReference& place) { const Layout layout(place); }

void write_image(Stage& stage, const image::OciReference& place) {
  const fs::path layer_file = stage.root().parent_path() / "layer";
  const image::Layer own = write_layer(stage.root(), layer_file);
  stage.description.own_layer = own.diff_id;

  Layout layout(place);
  std::vector<image::Layer> layers;
  json config{{"os", stage.description.is_wasm() ? "wasip1" : "linux"},
              {"architecture", image::oci_architecture(stage.architecture)},
              {"rootfs", {{"type", "layers"}}}};
  if (const auto& base = stage.base()) {
    layers = base->layers;
    config = json::parse(base->config);
    for (const image::Layer& layer : layers)
      layout.add_blob(base->place.blob(layer.digest), layer.digest);
  }
  layers.push_back(own);
  layout.add_blob(layer_file, own.digest);
  config["rootfs"]["diff_ids"].push_back("sha256:" + own.diff_id);
  if (config.contains("history"))
    config["history"].push_back({{"created_by", "fallow image build"}});
  layout.set_image(layers, std::move(config), stage.description);
}

void write_description(const image::Image& image, const image::Description& description) {
  Layout(image.place).set_image(image.layers, json::parse(image.config), description);
}

}  // namespace fallow::pack
