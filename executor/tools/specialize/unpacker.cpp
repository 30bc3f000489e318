#include "executor/tools/specialize/unpacker.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;
using Type = image::TarEntry::Type;

/// What even an empty file costs.
constexpr Bytes kEntryCost = 4 * kKiB;
constexpr int kMostLinks = 40;
constexpr std::string_view kWhiteout = ".wh.";
constexpr std::string_view kOpaque = ".wh..wh..opq";

[[noreturn]] void refuse_escape(const std::string& what) {
  fail(ErrorCode::bad_code, "{} escapes the image's root, so the image is refused", what);
}

/// Its parts, last first.
std::vector<std::string> parts_of(const std::string& path) {
  const std::vector<std::string> parts = split(path, '/');
  std::vector<std::string> reversed(parts.rbegin(), parts.rend());
  std::erase_if(reversed, [](const std::string& part) { return part.empty() || part == "."; });
  return reversed;
}

fs::file_type type_at(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type();
}

}  // namespace

void Unpacker::charge(Bytes size) {
  used_ += std::min(size, limit_ + 1);
  if (used_ > limit_)
    fail(ErrorCode::limit_exceeded,
         "it unpacks to more than the node's limit (images.max_size) of {}. Use a smaller image",
         format_bytes(limit_));
}

fs::path Unpacker::locate(const std::string& path) {
  std::vector<std::string> left = parts_of(path);
  if (std::ranges::count(left, "..") > 0) refuse_escape("the path " + quote(path));
  fs::path at = root_;
  std::size_t own_parts = left.size();  // Those that no link has supplied.
  for (int links = 0; left.size() > 1;) {
    const bool is_from_link = left.size() > own_parts;
    const std::string part = std::move(left.back());
    left.pop_back();
    own_parts = std::min(own_parts, left.size());
    if (part == ".." && at == root_) continue;  // As Linux has it.
    const fs::path next = part == ".." ? at.parent_path() : at / part;
    const fs::file_type type = type_at(next);
    if (type == fs::file_type::symlink) {
      if (++links > kMostLinks)
        fail(ErrorCode::bad_code, "the links on the way to {} make a loop", quote(path));
      const fs::path target = fs::read_symlink(next);
      std::ranges::move(parts_of(target), std::back_inserter(left));
      if (target.is_absolute()) at = root_;
      continue;
    }
    if (type != fs::file_type::directory) {
      // It leads to nothing of the image's, so it was meant for the node's files.
      if (is_from_link) refuse_escape("a link on the way to " + quote(path));
      charge(kEntryCost);
      check_system(mkdir(next.c_str(), 0755), "unpack " + quote(path));
    }
    of_this_layer_.insert(at = next);
  }
  return left.empty() ? at : at / left.front();
}

void Unpacker::remove_lower(const fs::path& path) {
  if (path != root_ && !of_this_layer_.contains(path)) return remove_tree(path);
  if (type_at(path) != fs::file_type::directory) return;
  for (const auto& entry : fs::directory_iterator(path)) remove_lower(entry.path());
}

void Unpacker::add_file(const fs::path& path, const image::TarEntry& entry,
                        const image::Pieces& contents) {
  charge(entry.size);
  const std::string name = quote(entry.path);
  const Fd file(check_system(
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (entry.mode & 0755U) | S_IRUSR),
      "unpack " + name));
  for (std::string_view piece; !(piece = contents()).empty();)
    write_all(file.get(), piece, name + " to the node's image cache");
}

void Unpacker::add(const image::TarEntry& entry, const image::Pieces& contents) {
  charge(kEntryCost);
  const fs::path path = locate(entry.path);
  const std::string name = path.filename();
  // Devices and pipes need privileges, and a sandbox has its own.
  if (path == root_ || (entry.type == Type::other && !name.starts_with(kWhiteout))) return;
  if (name == kOpaque) return remove_lower(path.parent_path());
  if (name.starts_with(kWhiteout)) {
    const std::string hidden = name.substr(kWhiteout.size());
    if (hidden.empty() || hidden == "." || hidden == "..")
      refuse_escape("the whiteout " + quote(entry.path));
    return remove_lower(path.parent_path() / hidden);
  }

  const fs::path original = entry.type == Type::hard_link ? locate(entry.link) : fs::path();
  of_this_layer_.insert(path);
  if (original == path || (entry.type == Type::folder && type_at(path) == fs::file_type::directory))
    return;
  remove_tree(path);
  const std::string action = "unpack " + quote(entry.path);
  if (entry.type == Type::file) add_file(path, entry, contents);
  if (entry.type == Type::folder) check_system(mkdir(path.c_str(), 0755), action);
  if (entry.type == Type::hard_link &&
      linkat(AT_FDCWD, original.c_str(), AT_FDCWD, path.c_str(), 0) != 0)
    refuse_escape(fmt::format("the hard link from {} to {}, which is no file in it,",
                              quote(entry.path), quote(entry.link)));
  if (entry.type != Type::symbolic_link) return;
  check_system(symlink(entry.link.c_str(), path.c_str()), action);
}

void Unpacker::add_layer(const wire::Layer& layer, const image::Pieces& blob) {
  of_this_layer_.clear();
  image::read_layer(layer, blob,
                    [this](const image::TarEntry& entry, const image::Pieces& contents) {
                      add(entry, contents);
                    });
}

void Unpacker::add_mount_point(const std::string& path) {
  fs::path at = root_;
  for (const fs::path& part : fs::path(path).relative_path()) {
    mkdir((at /= part).c_str(), 0755);
    if (type_at(at) != fs::file_type::directory) return;
  }
}

}  // namespace fallow::executor
