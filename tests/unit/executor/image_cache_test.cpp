#include "executor/cache/image_cache.hpp"

#include <archive.h>
#include <archive_entry.h>

#include "common/base/digest.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "executor/tools/specialize/unpacker.hpp"
#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

namespace fs = std::filesystem;

/// "a" is a file, "a/" a folder, "a>b" a symbolic link and "a=b" a hard one.
void unpack(executor::Unpacker& unpacker, const std::vector<std::string>& entries) {
  std::string tar(kMiB, '\0');
  std::size_t size = 0;
  const Handle<archive, archive_write_free> writer(archive_write_new());
  archive_write_set_format_gnutar(writer.get());
  archive_write_open_memory(writer.get(), tar.data(), tar.size(), &size);
  for (const std::string& text : entries) {
    const std::size_t sign = text.find_first_of(">=");
    const Handle<archive_entry, archive_entry_free> entry(archive_entry_new());
    archive_entry_set_pathname(entry.get(), text.substr(0, sign).c_str());
    archive_entry_set_mode(entry.get(), (text.ends_with('/') ? AE_IFDIR : AE_IFREG) | 04755);
    if (text.find('>') != std::string::npos) archive_entry_set_filetype(entry.get(), AE_IFLNK);
    if (sign != std::string::npos)
      (text[sign] == '>' ? archive_entry_set_symlink : archive_entry_set_hardlink)(entry.get(),
                                                                                   &text[sign + 1]);
    archive_write_header(writer.get(), entry.get());
  }
  archive_write_close(writer.get());
  std::string_view left(tar.data(), size);
  unpacker.add_layer({sha256(left), size}, [&] { return std::exchange(left, {}); });
}

std::set<std::string> tree_of(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    names.insert(entry.path().lexically_relative(folder));
  return names;
}

TEST(Unpacker, LayersReplaceHideAndWriteThroughLinksAsInAContainer) {
  const TemporaryFolder root;
  executor::Unpacker unpacker(root.path(), kGiB);
  unpack(unpacker, {"./", "usr/lib/old", "lib>/usr/lib", "etc/a", "etc/sub/b", "gone/x", "kind/y"});
  unpack(unpacker,
         {"lib/new", "same=lib/new", "etc/sub/c", "etc/.wh..wh..opq", ".wh.gone", "/kind"});
  EXPECT_THAT(tree_of(root.path()),
              ElementsAre("etc", "etc/sub", "etc/sub/c", "kind", "lib", "same", "usr", "usr/lib",
                          "usr/lib/new", "usr/lib/old"));
  EXPECT_EQ(fs::status(root.path() / "same").permissions() & fs::perms::set_uid, fs::perms::none);
}

TEST(Unpacker, NoLayerTouchesAnythingOutside) {
  const TemporaryFolder outer;
  write_file(outer.path() / "a/b", "mine");
  const fs::path root = outer.path() / "root";
  int unpacked = 0;
  check_property(
      [&] {
        remove_tree(root);
        fs::create_directory(root);
        const auto path = [&](const rc::Gen<std::string>& parts) {
          return join(*rc::gen::container<std::vector<std::string>>(
                          *rc::gen::inRange<std::size_t>(1, 4), parts),
                      "/");
        };
        const auto names = rc::gen::element<std::string>("a", "b", ".");
        const auto targets =
            rc::gen::element<std::string>("a", "b", ".", "..", outer.path().string());
        executor::Unpacker unpacker(root, kGiB);
        for (int layer = 0; layer < 8; ++layer) {
          const std::string ending =
              *rc::gen::element<std::string>("", "/", ">", ">", "=", "/.wh.b", "/.wh..wh..opq");
          const std::string entry =
              path(names) + ending + (ending == ">" || ending == "=" ? path(targets) : "");
          try {
            unpack(unpacker, {entry});
            ++unpacked;
          } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is fine.
          }
        }
        remove_tree(root);
        RC_ASSERT(tree_of(outer.path()) == (std::set<std::string>{"a", "a/b"}));
        RC_ASSERT(read_file(outer.path() / "a/b") == "mine");
      },
      400);
  EXPECT_GT(unpacked, 1000);
}

TEST(ImageCache, AnEntryIsWholeOrAbsentAndOneThatIsHeldOutlastsATrim) {
  const TemporaryFolder folder;
  const executor::ImageCache cache(folder.path() / "cache");
  const auto fill = [](const fs::path& files) { write_file(files / "x", std::string(kMiB, 'x')); };
  const auto give_up = [&](const fs::path& files) {
    fill(files);
    fail(ErrorCode::bad_code, "no");
  };
  EXPECT_FAILS(cache.provide("a", kGiB, give_up, {}), bad_code);
  EXPECT_FAILS(cache.provide("a", kKiB, fill, {}), limit_exceeded);
  EXPECT_FALSE(cache.hold("a"));
  const Fd held = cache.provide("a", kGiB, fill, {});
  EXPECT_TRUE(cache.provide("a", kGiB, give_up, {}));
  cache.provide("b", kGiB, fill, {});
  EXPECT_GE(cache.trim(0), kMiB);
  EXPECT_TRUE(cache.hold("a"));
  EXPECT_FALSE(cache.hold("b"));

  fs::permissions(folder.path() / "cache", fs::perms::all);
  EXPECT_FAILS(executor::ImageCache(folder.path() / "cache"), system, "yours alone");
}

}  // namespace
}  // namespace fallow::test
