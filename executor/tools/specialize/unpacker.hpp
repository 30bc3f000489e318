#pragma once

#include <filesystem>
#include <set>

#include "common/image/tar.hpp"

namespace fallow::executor {

/// Lays layers over one another in a folder that nothing else is changing. Whatever they hold, it
/// touches nothing outside: links are followed as they would be with that folder as the root.
class Unpacker {
 public:
  Unpacker(std::filesystem::path root, Bytes limit) : root_(std::move(root)), limit_(limit) {}

  void add_layer(const wire::Layer& layer, const image::Pieces& blob);
  /// Does nothing if something else is in the way.
  void add_mount_point(const std::string& path);

 private:
  void add(const image::TarEntry& entry, const image::Pieces& contents);
  void add_file(const std::filesystem::path& path, const image::TarEntry& entry,
                const image::Pieces& contents);
  /// Where `path` is, with every link but a last one followed. Folders above it are made.
  [[nodiscard]] std::filesystem::path locate(const std::string& path);
  void remove_lower(const std::filesystem::path& path);
  void charge(Bytes size);

  std::filesystem::path root_;
  Bytes limit_;
  Bytes used_ = 0;
  std::set<std::filesystem::path> of_this_layer_;
};

}  // namespace fallow::executor
