#pragma once

#include "client/code/image_layout.hpp"
#include "client/tools/image/project.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/process.hpp"

namespace fallow::pack {

/// What becomes an image's /fallow, and its description, while they are being made.
class Stage : NonMovable {
 public:
  /// `base` is a reference, or empty.
  explicit Stage(const std::string& base);

  [[nodiscard]] std::filesystem::path root() const { return temporary_.path() / "root"; }
  [[nodiscard]] std::filesystem::path folder() const { return root() / "fallow"; }
  [[nodiscard]] const std::optional<image::Image>& base() const { return base_; }
  [[nodiscard]] bool base_has(const std::string& file_name) const {
    return names_in_base_.contains(file_name);
  }

  /// Adds src, sdk and the script that builds them; and takes them out again.
  void add_sources(const Project& project) const;
  void remove_sources() const;

  struct Built {
    std::filesystem::path work;
    std::filesystem::path output;
  };
  /// Runs the script here. What it leaves lasts until the next time.
  [[nodiscard]] Built build(const std::string& what, const std::vector<std::string>& arguments,
                            const Environment& more = {}) const;

  /// Adds a library's functions and architecture to the image's.
  void record(const std::filesystem::path& library);
  /// Adds a library that the code needs, unless the base has it and that will do. If the image has
  /// another of that name, it goes to `own_folder`. Returns its path, or nothing if it is not
  /// carried.
  [[nodiscard]] std::optional<std::filesystem::path> carry(const std::string& soname,
                                                           const std::filesystem::path& file,
                                                           const std::filesystem::path& own_folder,
                                                           bool despite_base = false) const;
  /// This machine's, in case a node's is older.
  void carry_glibc() const;

  image::Description description;
  std::string architecture;

 private:
  TemporaryFolder temporary_;
  std::optional<image::Image> base_;
  std::set<std::string> names_in_base_;
};

}  // namespace fallow::pack
