#include <sys/stat.h>

#include "common/rpc/gate.hpp"
#include "common/rpc/key.hpp"
#include "common/rpc/target.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(Key, ANewOneIsPrivateAndIsNeverOverwritten) {
  const Folder folder;
  const std::string path = folder / "deep/cluster.key";
  EXPECT_EQ(rpc::read_key(path), std::nullopt);
  ASSERT_TRUE(rpc::make_key(path));
  const auto key = rpc::read_key(path);
  EXPECT_EQ(key.value().size(), 64U);
  EXPECT_FALSE(rpc::make_key(path));
  EXPECT_EQ(rpc::read_key(path), key);
}

TEST(Key, OneThatOthersCanReadIsRefused) {
  const Folder folder;
  for (const int mode : {0640, 0604, 0602}) {
    EXPECT_FAILS(rpc::read_key(folder.write("key", rpc::new_key_text(), mode)), bad_config,
                 "chmod 600");
  }
}

TEST(Key, VersionOneIsReadHoweverAnEditorSavedIt) {
  const Folder folder;
  const std::string key(64, 'a');
  for (const std::string& text : {"fallow-key-v1 " + key,
                                  "\xEF\xBB\xBF"
                                  "fallow-key-v1\r\n" +
                                      key + "\r\n\r\n"}) {
    EXPECT_EQ(rpc::read_key(folder.write("key", text)), key);
  }
  EXPECT_FAILS(rpc::read_key(folder.write("key", "")), bad_config, "holds no Fallow key");
  EXPECT_FAILS(rpc::read_key(folder.write("key", "fallow-key-v1 abc")), bad_config,
               "holds no Fallow key");
  EXPECT_FAILS(rpc::read_key(folder.write("key", "fallow-key-v2 " + key)), bad_config,
               "later release");
}

TEST(Gate, OnlyTheKeyOpensIt) {
  const rpc::Gate gate("secret");
  EXPECT_FALSE(gate.identify("Bearer secret").user.empty());
  EXPECT_FAILS(gate.identify({}), unauthenticated, "no key");
  for (const char* wrong : {"", "Bearer ", "Bearer secre", "Bearer secret2", "secret"}) {
    EXPECT_FAILS(gate.identify(wrong), unauthenticated, "not this cluster's");
  }
}

TEST(Gate, AVersionMismatchNamesBothVersions) {
  EXPECT_NO_THROW(rpc::Gate::check_version("1"));
  EXPECT_FAILS(rpc::Gate::check_version("7"), version_mismatch, "'7'", "1 to 1");
  EXPECT_FAILS(rpc::Gate::check_version({}), version_mismatch, "fallow-protocol");
}

TEST(Target, AddressesAreReadAsPeopleWriteThem) {
  EXPECT_EQ(rpc::parse_target(" head-1.example "), "head-1.example:7470");
  EXPECT_EQ(rpc::parse_target("127.0.0.1:80"), "127.0.0.1:80");
  EXPECT_EQ(rpc::parse_target("::1"), "[::1]:7470");
  EXPECT_EQ(rpc::parse_target("[::1]:80"), "[::1]:80");
  EXPECT_EQ(rpc::parse_target("/run/f.sock"), "unix:/run/f.sock");
  EXPECT_EQ(rpc::parse_target("unix:///run/f.sock"), "unix:/run/f.sock");
  for (const char* text : {"", "host:port", "host:70000", "http://host", "a b"}) {
    EXPECT_FAILS(rpc::parse_target(text), invalid_argument, "HOST:PORT");
  }
  EXPECT_FAILS(rpc::parse_target("/" + std::string(200, 'x')), invalid_argument, "at most 107");
}

TEST(Target, ASocketIsClaimedOnce) {
  const Folder folder;
  const std::string target = "unix:" + folder / "m.sock";
  const rpc::TargetClaim first(target);
  EXPECT_FAILS(rpc::TargetClaim(target), system, "another daemon");
  EXPECT_FAILS(rpc::TargetClaim("unix:" + folder.write("notes.txt", "mine")), system,
               "a file of that name");
}

}  // namespace
}  // namespace fallow::test
