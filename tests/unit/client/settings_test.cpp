#include "client/api/settings.hpp"

#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(ClientSettings, AUsersOwnKeyTakesThePlaceOfTheSitesCertificate) {
  const Folder folder;
  const auto find = [&] { return client::Settings::find(folder / "site", folder / "user"); };
  unsetenv("FALLOW_KEY_FILE");
  folder.write("site/client.toml", "certificate = 'cluster.crt'");
  EXPECT_EQ(find().certificate, folder / "site/cluster.crt");
  setenv("FALLOW_KEY_FILE", "mine.key", 1);
  EXPECT_EQ(find().certificate, "");
  unsetenv("FALLOW_KEY_FILE");
}

TEST(ClientSettings, TheEnvironmentBeatsTheUserWhoBeatsTheSite) {
  const Folder folder;
  const auto find = [&] { return client::Settings::find(folder / "site", folder / "user"); };
  unsetenv("FALLOW_MANAGER");
  unsetenv("FALLOW_KEY_FILE");
  EXPECT_EQ(find().manager, "");
  folder.write("site/client.toml", "manager = 'site'\nkey_file = 'k'\nprivate_cluster = false");
  EXPECT_EQ(find().manager, "site:7470");
  folder.write("user/client.toml", "manager = 'user:1'\nprivate_cluster = true");
  EXPECT_EQ(find().manager, "user:1");
  EXPECT_EQ(find().key_file, folder / "site/k");
  EXPECT_FALSE(find().private_cluster);
  setenv("FALLOW_MANAGER", "mine", 1);
  EXPECT_EQ(find().manager, "mine:7470");
  setenv("FALLOW_MANAGER", "http://mine", 1);
  EXPECT_FAILS(find(), bad_config, "FALLOW_MANAGER");
  unsetenv("FALLOW_MANAGER");
}

}  // namespace
}  // namespace fallow::test
